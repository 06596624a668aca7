"""The cases of the suite `catalogue`: one module for each kernel of samples/catalogue/. See case.py."""
