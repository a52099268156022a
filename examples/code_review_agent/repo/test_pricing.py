import unittest

from pricing import line_total, order_total


class PricingTest(unittest.TestCase):
    def test_a_small_order_pays_the_full_price(self):
        self.assertEqual(order_total([(250, 2), (100, 1)]), 600)

    def test_a_large_order_gets_the_discount(self):
        self.assertEqual(line_total(100, 20), 1700)
