def squares(n):
    return [number**2 for number in range(n)]
