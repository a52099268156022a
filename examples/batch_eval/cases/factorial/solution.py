import math


def factorial(n):
    return math.prod(range(n))
