"""Many files at once.

``tree`` finds them, ``plan`` pairs them with outputs and checks those, and ``run`` works through the plan.
``survey`` inspects and checks them without a model, and ``summary`` writes the records of either as a table.
"""
