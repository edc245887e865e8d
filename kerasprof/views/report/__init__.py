"""The report: a few sentences and a few views, as data, as lines and as HTML."""
