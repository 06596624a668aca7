"""The chart shows what the results say."""

import unittest
from xml.etree import ElementTree

import chart


def _row(case: str, peer_us: float | None, failed: bool = False) -> chart.Json:
    return {"suite": "sums", "case": case, "peer": "a<b", "ours_us": 10, "peer_us": peer_us, "failed": failed}


class ChartTest(unittest.TestCase):
    rows = (_row("fast & good", 18), _row("slow", 8), _row("wrong", 99, failed=True), _row("untimed", None))

    def test_a_failed_case_counts_for_no_mean(self) -> None:
        self.assertEqual(chart.summaries(self.rows), ["sums: mean 1.200, worst 0.800, 1 failed"])

    def test_bars_lie_on_either_side_of_one(self) -> None:
        svg = ElementTree.fromstring(chart.draw({"gpu": "H100", "rows": self.rows}))
        _, fast, slow = svg.findall("{*}rect")
        self.assertAlmostEqual(float(slow.attrib["x"]) + float(slow.attrib["width"]), float(fast.attrib["x"]))
        self.assertGreater(float(fast.attrib["width"]), float(slow.attrib["width"]))
        texts = {text.text for text in svg.findall("{*}text")}
        self.assertLessEqual({"fast & good", "1.80", "0.80", "a<b", "wrong", "failed"}, texts)
        self.assertNotIn("untimed", texts)


if __name__ == "__main__":
    unittest.main()
