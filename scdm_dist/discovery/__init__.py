"""The maths of discovery: tensors in, tensors out."""
