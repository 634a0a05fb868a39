"""Giving the nodes of a converted model the origins of the model that it was converted from."""
