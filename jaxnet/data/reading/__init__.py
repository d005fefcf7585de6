"""Working out what a labelled folder holds, so that each of its files is used or left out for a reason.

    Inventory -> descriptions -> annotations -> paired with images -> splits -> classes -> data sets

`folder.py` takes these steps.
"""
