"""Whether to trust a result: the verdict and the report. No TensorFlow.

To judge something new, add a ``Measure`` to measures.py, and yield its findings in verdict.py.
The report's text is in templates/.
"""
