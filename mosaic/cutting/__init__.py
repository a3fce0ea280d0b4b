"""One cutter for chunks, tool results and long messages, which never changes the sense of what it leaves.

A text is read as `blocks` of markup, and those as `sentences` or lines. Its `outline` says which of these parts need
which others. `relevance` and `salience` score the parts, an `excerpt` takes the best with what they need, and `text`
puts it together.
"""
