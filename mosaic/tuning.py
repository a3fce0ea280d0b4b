"""The shares, weights and thresholds that several modules use. One that a single module uses stands in that module.

A share is of the room, in tokens, that the part in question is given.
"""

# The window and the earlier lines (benchmarks.cache and benchmarks.recall)

WINDOW_STEP_SHARE = 0.23  # each move loses the cache, and each larger step leaves more room unused
WORTH_FILLING = 400  # less unused room than this does not pay for showing part of a message
EARLIER_MESSAGE_TOKENS = 400  # a longer message of the user's is mostly something pasted
WORTH_A_FILLER = 800  # tokens of quotes; to keep fewer in the cache is not worth an invented reply after them

# Cutting chunks and results (benchmarks.knowledge, benchmarks.qualifiers and benchmarks.agents)

UNUSED_KNOWLEDGE_SHARE = 0.08  # more unused room than this is filled with part of a chunk
EXCERPTED_CHARACTERS = 400_000  # the most text that sentences are taken from
PARAGRAPH_REACH = 400  # characters to each side of a sentence, which covers most real paragraphs
SHORTEST_CUT = 160  # characters; a marker for fewer costs about what it saves
SHORTENED_HEAD_SHARE = 0.7  # a text's start says what it is, and its end how it came out
GIST_TOKENS = 60  # a sentence and a few identifiers
IDENTIFIERS_SHARE = 0.15  # for listing the identifiers of omitted lines
MOST_HITS = 60  # a word on more lines than this picks out none
FILLER_WEIGHT = 1e-6  # for encoded data, and for a repeated line

# Tool loops and tools (benchmarks.agents, benchmarks.edits and benchmarks.tools)

OLDER_CALLS_SHARE = 0.25  # kept for earlier calls beside a huge result, so that the agent does not repeat them
RECENT_MESSAGES = 6  # added to an age, so that the newest few messages are worth about the same
TOOLS_SHARE = 0.45  # of the limit, for the chosen tools and `find_tools`
MOST_LIKELY_TOOLS = 40  # that are offered for one question
FOUND_TOOLS = 5  # by one call of `find_tools`

# Recall's room (benchmarks.recall)

RECALL_TOKENS = 3200  # a question about the past may have this much, which holds nearly all that words can find
FULL_NEED_LIFT = 1.5  # times as much for a question that is wholly about the past, if that is free anyway
LEAST_RECALL_ROOM = 200  # a quote or two
STRONG_NEED = 0.7  # a question that needs this much of the past may push the window aside
MEANING_GAIN = 2  # a gain counts more with `embed`, whose weak matches hold more answers than those of words
WEAK_NEED_SHARE_OF_BEST = 0.3  # the score below which a message that needs little recalls nothing
SHORTEST_QUOTE = 12  # a speaker and a few words
RECALL_MISSES = 2  # quotes that do not fit, before the search for smaller ones ends
OPENING_MESSAGES = 6  # of another chat, among which its first words are looked for

# Recall's ranking (benchmarks.recall and benchmarks.memory)

QUERY_TERMS = 16  # the rarest; a pasted page would otherwise match everything
EMBEDDED_PASSAGES = 256  # that the caller's embedder judges in a lookup, or among a user's other chats
LEAST_SHARE_OF_BEST = 0.01  # weaker matches are noise
NEIGHBOUR_LIFT = (0.3, 0.4, 0, 0.5, 0.3)  # for the two messages before a match, and the two after it
FOLLOWERS = 2  # later messages that may correct a statement or a rule, and come with it
COMPARED_CHANGES = 4000  # the newest passages that may correct a statement, so that a turn's cost stays flat
