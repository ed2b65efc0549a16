"""Whether to trust a result: the verdict and the report. No TensorFlow.

To judge something new, write a function and a ``Measure`` in measures.py. The report's text is in templates/.
"""
