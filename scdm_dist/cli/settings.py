"""`scdm settings`"""

import click


@click.command("settings")
def command() -> None:
    """List every setting, with its default."""
    from scdm_dist.config import Config

    for group in Config.__bases__:
        text = click.HelpFormatter()
        with text.section(group.__name__.removesuffix("Settings")):
            fields = group.model_fields.items()  # type: ignore[attr-defined]
            text.write_dl(
                [(f"{name}={'' if f.default == () else f.default}", f.description) for name, f in fields]
            )
        click.echo(text.getvalue())
