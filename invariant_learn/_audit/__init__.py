"""The audit of a released table: is it of use, and does it tell of anyone?"""
