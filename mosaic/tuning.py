"""The shares, weights and thresholds that tune a request, with their reasons or the benchmarks that chose them.

A share is of the room, in tokens, that the part in question is given. A constant that only one module uses may live in
that module, even if it shapes a request. Limits on input and sizes of caches stand beside the code that they bound.
"""

# The window of recent history (benchmarks.cache)

WINDOW_STEP_SHARE = 0.23  # each move loses the cache, and each larger step leaves more room unused
SMALL_WINDOW_STEP_SHARE = 0.36  # a small budget holds so few turns that it needs a greater share,
SMALL_WINDOW_STEP = 360  # up to this many tokens
PROTECTED_EXCHANGES = 3  # what "that" and "the other one" usually refer to,
PROTECTED_TOKENS = 400  # if together they are this short
MAX_UNANSWERED = 4  # questions in a row that still count as part of the latest exchange
WORTH_FILLING = 400  # less unused room than this does not pay for showing part of a message
SHORTENED_HEAD_SHARE = 0.7  # a text's start says what it is, and its end how it came out

# What past turns' state and knowledge are assumed to have taken. Too little would let the window move back.

PAST_USAGE_MARGIN = 1.15  # they are stored as rough counts
UNSEEN_SLOTS_SHARE = 0.1  # for slots that the lens selected then, and that are unset now
UNSEEN_KNOWLEDGE_SHARE = 0.25  # for chunks that passed the lens's conditions then

# A user's memories

MEMORIES_SHARE = 0.2  # they are sent with every request,
MEMORIES_TOKENS = 2000  # and this holds over a hundred
STABLE_MEMORIES_SHARE = 0.6  # of their room, if they pass it; the rest is for those that bear on the question
LEARNING_BATCH_CHARACTERS = 16_000  # of messages in one request of `learn`, which suits a small model
LEARNING_NOTES = 150  # the most notes that such a request shows
LEARNED_MESSAGE_CHARACTERS = 2000  # a longer message is mostly pasted, so only its start and end are read
LEARNED_CONTEXT_CHARACTERS = 300  # of an earlier message that is shown only as context

# The summary

SUMMARY_SHARE = 0.15  # it is sent with every request,
SUMMARY_TOKENS = 800  # and models write little more when asked to
SMALLEST_SUMMARY = 24  # less holds no sentence
SUMMARY_PIECE_TOKENS = (256, 8000)  # of chat in one request to the summarizer; longer ones lose detail
SUMMARY_WORDS_PER_TOKEN = 0.55  # below English's 0.75, since models overrun

# State and knowledge

SMALL_STATE_SHARE = 0.1  # transient slots this small are worth more than the last quotes
UPDATES_SHARE = 0.25  # past this, restating what changed in a loop is cheaper than listing each change
SKIPPED_CHUNKS = 12  # chunks that do not fit, before the search for smaller ones ends
UNUSED_KNOWLEDGE_SHARE = 0.08  # more unused room than this is filled with part of a chunk,
SHORTEST_CHUNK = 80  # if that part is long enough to hold an answer
JOINED_CHUNKS = 24  # the best ones are checked for overlaps

# Excerpts and follow-up questions (benchmarks.knowledge)

WHOLE_CHUNKS_SHARE = 0.6  # for the best chunks, whole; a question of two steps needs more than matching sentences
NEARLY_FITTING = 1.1  # of the room, since tags take about a tenth
PLENTY_OF_CHUNKS = 24  # where so many fit whole, sentences of still worse ones add little
EXCERPTED_CHUNKS, EXCERPTED_CHARACTERS = 32, 400_000  # that sentences are taken from
PARAGRAPH_WEIGHT = 1.5  # for the question's words in a sentence's paragraph; its own count 1
PARAGRAPH_REACH = 400  # characters to each side, which covers most real ones
NEXT_SENTENCE_WEIGHT = 0.2
SENTENCE_MEANING_WEIGHT = 1.5
LINK_WEIGHT, LINK_PARTS = 0.4, 4  # for a word of the best sentence that no more sentences than this have
RANK_DECAY = 0.25  # for each place further down the retriever's list
SUBJECT_MESSAGES, SUBJECT_WORDS = 5, 3  # a follow-up is also searched with the commonest words of the latest messages
FUSION_DAMPING = 5
FUSION_WEIGHTS = (1, 0.9, 1.2)  # of the question alone, with the one before, and with those words
NEW_SUBJECT_WEIGHT = 2.5  # of the question alone, if it shares no word with them: its two best results stay,
COMPLETE_QUESTION_TERMS = (3, 5)  # and with this many, without and with a word such as "it", nothing is added
CONDENSING_TOKENS = 2000  # of chat, for the model that rewrites a question

# The tool loop (benchmarks.agents)

LOOP_LEVELS = (0.08, 0.25, 0.65)  # its room grows in steps, so that what comes before it changes only a few times
WHOLE_RESULT_SHARE = 0.85  # the newest result may take this much, if that keeps it whole
OLDER_CALLS_SHARE = 0.25  # kept for earlier calls beside a huge result, so that the agent does not repeat them
LOOP_USUAL_TURNS = 3  # it starts at the level that this many turns in a row have reached
LOOP_BATCH_SHARE = 0.45  # older steps give way in batches, since each batch loses the cache,
UNBATCHED_TOKENS = 450  # less this, since a very small room is worth more than its cache
BULK_SHARE = 0.04  # a result or an argument above this is bulk, which gives way first,
BULK_TOKENS = (80, 600)
REDUCED_BULK_SHARE = 0.4  # down to this part of that size
WORTHIEST_SHARE = 0.4  # for the worthiest results, whole, before recent steps have any room
STEP_LINES_SHARE = 0.35  # of the rest, for one line on each dropped step
LINES_A_PAGE = 12  # a step stays between pages of lines, so that a provider's cache keeps the older ones
LOOP_RECALL_SHARE = 0.06  # for passages of dropped steps that bear on the latest ones, if that holds one
STEPS_THAT_ASK = 2  # the latest steps whose words those passages are searched by,
ASKING_CHARACTERS = 300  # of each, and of the task
PAST_STEPS_SHARE = 0.5  # of history's room, for lines on the steps of earlier turns,
PAST_STEPS_TOKENS = 500  # which go with the question, and so are never cached
PAST_STEP_TOKENS, MENTION_TOKENS = 100, 8  # about what a line and an identifier take
MANY_TOOLS_SHARE = 0.5  # of the limit: an adapter chooses among tools whose schemas take more
TOOLS_SHARE = 0.45  # of the limit, for the chosen tools and `find_tools`
TOOL_NAMES_SHARE = 0.4  # of that, for the names of the others
LEAST_CHOSEN_TOOLS_SHARE = 0.3  # of that, however much the provider's own tools and hidden prompt take
LEAST_LIKELY_TOOLS, MOST_LIKELY_TOOLS = 8, 40  # within these, a quarter of the tools are offered for a question
TOOL_MEANING_WEIGHT = 1.0  # of a cosine, beside the best match by words
PLAIN_TOOL_WORDS = 2.0  # a question plainly asks for a tool that has so many of its rare words,
PLAIN_TOOL_COSINE = 0.4  # or that is so close in meaning
STRONG_TOOL_SHARE = 0.75  # of the best score: the tools that such a question must be offered,
MOST_STRONG_TOOLS = 5  # and at most so many
TOOL_QUESTIONS_STEP = 32  # the choice goes back over one to two times so many questions
FOUND_TOOLS = 5  # by one search
TOOL_SEARCHES = 3  # within one call of a model with a limit
LOADED_TOOLS_SHARE = 0.25  # for the tools that a provider's own search has loaded in messages that are cut
HISTORY_TOOLS_SHARE = 0.05  # their schemas are not worth more of the room than this
PAGE_SHARE = 0.15  # of the limit, for a page of `read_history`, so that it stays whole for a few steps
PAGE_TOKENS = (100, 4000)

# Which results stay whole (benchmarks.edits and benchmarks.agents)

RARITY_EXPONENT = 1.0  # worth falls with each later call of the same tool,
AGE_EXPONENT = 0.25  # with the messages since,
SIZE_EXPONENT = 0.7  # and with the tokens that it takes
REUSE_WEIGHT = 8  # for a call whose path or id the agent has come back to
RANKED_RESULTS = 300  # shared between the tools, which keeps a turn's cost flat,
RANKED_RESULTS_OF_A_TOOL = (4, 60)  # within these bounds
WHOLE_RESULTS_SHARE = 0.4  # of the window: the oldest exchanges go, so that results can be whole in this much
UNMASKED_SHARE = 0.2  # of the window, for results that are whole by their worth, and not as the newest
KEPT_STEPS_SHARE = 0.25  # of history's room, for whole calls and results from before the window
KEPT_STEPS_GRID_SHARE = 0.08  # of the budget: that room changes by no less, since each change loses the cache
MOST_UNUSED_SHARE = 0.25  # of history's room; what is free beyond this goes to identifiers and lines

# The identifiers of what is left out (benchmarks.agents)

MENTIONS_SHARE = 0.2  # of a tool loop's room,
MENTIONS_TOKENS = (250, 2000)  # in a small room they say more than steps would
PAST_MENTIONS_SHARE = 0.9  # of the room for earlier turns' steps; lines have the rest
MENTIONING_MESSAGES = 300  # how far back they are looked for, which keeps a step's cost flat
MENTIONS_OF_A_MESSAGE = 100
RECENT_MESSAGES, RECENCY_EXPONENT = 6, 0.5  # worth falls slowly with age
OWN_WORDS_WEIGHT = 2  # what the agent or the user wrote comes up again more often than what a tool listed
RANK_WEIGHTS = (1, 0.7, 0.15)  # a code or a path; a compound name or a date; a word
IN_USE_WEIGHT = 4  # for the other values under a label of which a call has used one
CROWD_EXPONENT = 0.5  # the further down a long listing, the less
COST_EXPONENT = 0.5

# Shortening a result (benchmarks.agents)

GIST_TOKENS = 60  # a sentence and a few identifiers
SMALLEST_STRUCTURE = 150  # in fewer tokens, JSON says more as a list of its values
SMALLEST_CALL = 160  # a call that is shorter is never bulk
GIST_IDENTIFIERS_SHARE = 0.5
NOTE_TOKENS, ARGUMENT_TOKENS, OUTCOME_TOKENS = 24, 40, 40  # in a step's line: what was said, asked and answered
IDENTIFIERS_SHARE = 0.15  # for listing the identifiers of omitted lines
OMITTED_ITEMS_SHARE = 0.4  # and of omitted JSON items, which mostly repeat the keys of those shown
EXCERPTED_ITEM = 2000  # characters; longer items of an array, such as a search's hits, are cut to make room for more
FOCUS_WORDS = 48  # of the task, looked for in each result
MOST_HITS = 60  # a word on more lines than this picks out none
FOCUS_WEIGHT = 3.0  # for the one line with such a word; the first and the last line have 1
ERROR_WEIGHT = 2.0
NEXT_LINE_WEIGHT = 0.2  # a heading's or an error's next line often has the detail
OUTLINE_WEIGHT = 0.05  # a definition or a heading is worth about the fifteenth line
FILLER_WEIGHT = 1e-6  # encoded data, and a repeated line
SHORTEST_FILLER = 12  # shorter lines, such as a closing brace, repeat for a reason

# The cutter (benchmarks.qualifiers and benchmarks.knowledge)

SKIPPED_PARTS = 12  # parts that do not fit, before the search for smaller ones ends
LONGEST_PARAGRAPH = 1500  # characters; a match in a shorter one, or in a shorter list, brings all of it,
QUALIFIER_REACH = 1200  # and this much of what follows under the same heading
STRONG_MATCH = 0.5  # of the best match; a weaker one goes with its whole paragraph or not at all
RIVAL_STRENGTH = 0.9  # matches this good are all sent before any is widened,
MOST_RIVALS = 12
DOCUMENT_SHARE = 0.5  # of prose, that makes a tool's result a document and not a log
LEAST_MATCH = 0.1  # a part of such a result that scores less is only there to fill the room
SALIENCE_IN_DOCUMENTS = 0.3  # for its ends and its errors, beside the words of the task
SHORTEST_CUT = 160  # characters; a marker for fewer costs about what it saves,
LEAST_SAVING = 20  # as does one that saves a message fewer tokens than this
LONG_ARGUMENTS = 400  # characters of a call of an earlier turn, above which its longest values are left out

# Earlier lines and lasting rules (benchmarks.recall)

EARLIER_SHARE = 0.5  # of what recall leaves; users write a tenth of a chat, so this reaches many times further back
GRADED_STEP_SHARE = 0.65  # of the usual step, for a window that has only part of the room
SHORT_REPLY_TOKENS = 64  # a reply this short costs no more than the question, and gives it its sense
EARLIER_MESSAGE_TOKENS = 400  # a longer message of the user's is mostly something pasted
EARLIER_STEP_SHARE = 0.1  # of the limit: the oldest lines go so many at a time, since that loses the cache
SMALLEST_EARLIER_STEP = 400
WORTH_A_FILLER = 800  # tokens of quotes; to keep fewer in the cache is not worth an invented reply after them
TODAY_SHARE = 0.3  # of history's room, at most, for the note on today's date
PASTE_SHARE = 0.25  # the lines give way to a message of the user's that is this large, such as a document,
PASTE_EXCHANGES = 5  # for so many exchanges
LASTING_SHARE = 0.1  # few users set more rules than fit in this,
LEAST_LASTING_ROOM = 100  # and this holds two
LONG_RULE_CHARACTERS = 160  # a longer one would take the place of several
REPEATS_OF_A_RULE = 2  # "He is allergic to nuts" may be said of two people; more is a template's wording
REVISING_SHARE = 0.3  # of a sentence's terms or of a rule's, that both must have for one to revise the other
MOST_REVISIONS = 8  # that are sent with one message of rules

# Recall: its room (benchmarks.recall)

STEADY_RECALL_SHARE = 0.2  # always left free, so that most questions move nothing,
STEADY_RECALL_ROOT = 20  # up to this times the room's square root, since each further quote finds less
RECALL_TOKENS = 3200  # a question about the past may have this much, which holds nearly all that words can find,
RECALL_SHARE = 0.95  # or this share of a smaller room
FULL_NEED_LIFT = 1.5  # times as much for a question that is wholly about the past, if that is free anyway
LEAST_RECALL_ROOM = 200  # a quote or two
OTHER_CHATS_SHARE = 0.25  # kept for a user's other chats, however long this one is
OPENING_MESSAGES = 6  # of another chat, among which its first words beyond a greeting are looked for,
OPENING_CHARACTERS = 160  # and how much of them is quoted
STRONG_NEED = 0.7  # a question that needs this much of the past may push the window aside,
WIDEST_RECALL_SHARE = 0.8  # for this share of a large room,
WORTH_THE_CACHE = 1.3  # if that is this many times what is free,
PRICE_OF_THE_CACHE = 2e-5  # and gains this share of its matches' score for each token of the room
MEANING_GAIN = 2  # a gain counts more with `embed`, whose weak matches hold more answers than those of words
LEAST_NEED = 0.4  # of recall's room, for a question that is not about the past,
FAVOUR_NEED = 0.65  # at most for one such as "Can you ...?",
STATEMENT_NEED = 0.18  # and for a message that asks nothing
PAST_CUE_LIFT = 2  # a question about the past needs it all if it is half of its message,
NOVELTY_LIFT = 1.6  # and another one if two thirds of the message ask about something new
WEAK_NEED_SHARE_OF_BEST = 0.3  # the score below which a message that needs little recalls nothing
CHECKED_STATEMENTS = 2  # the user's best matching statements, whose updates are looked for
FOLLOWERS = 2  # later messages that come with each
ASKED_TERM_WEIGHT = 3.0  # a statement's words that the question has too say what it is about, and pasted ones do not
CHECKED_FOR_CODES = 3  # times as many matches of any speaker, since a question outranks the result that answers it
RARE_CODE_FREQUENCY = 16  # an identifier in more passages is the customer's own, and not one order's
RARE_FREQUENCY = 8  # "Yes, add sesame" asks something of the past if no more passages have such a word
LONGEST_RUN = 500  # of "continue", that is followed back to its task
ONE_RARE_MATCH = 1.5  # about the BM25 score for one rare word

SHORTEST_QUOTE = 12  # a speaker and a few words
WHOLE_BEST_SHARE = 0.55  # the best match is quoted whole if it takes no more,
WHOLE_REPLIES = 3  # and so are this many long replies, for a question about one
BEST_PART_SHARE = 0.7  # of the room, for part of a match that is too long; tokens are denser in some parts
RECALL_MISSES = 2  # quotes that do not fit, before the search for smaller ones ends

# Recall: its ranking (benchmarks.recall)

WHOLE_PASSAGE_TOKENS = 260  # a longer message is searched in passages
PASSAGE_TOKENS = 150
BM25_K1, BM25_B = 1.2, 0.75  # the usual values
LENGTH_PENALTY_EXPONENT = 0.15  # of two equal matches, the shorter leaves room for a third
NEW_TERMS_EXPONENT, MOST_NEW_TERMS = 0.25, 12  # facts are where something is first named; later mentions comment
SPEAKER_WEIGHT = 1.0  # for being said by someone whom the question names
SPELLING_WEIGHT = 0.8  # for another spelling of a word of a question about the past
MISSPELT_WORDS, SHORTEST_MISSPELT = 2, 6  # of those that the chat lacks; a slip in a shorter one makes another word
COMMON_TERM_SHARE = 0.3  # a term that more of the passages have is no match on its own,
FEWEST_COMMON = 6  # unless the chat is tiny
LONG_REPLY_CHARACTERS = 500
LONG_REPLY_WEIGHT = 0.1  # such a reply echoes its question in many passages
DATE_WEIGHT = 0.3  # of the best word match, for being of a day that the question names
DATE_LIFT = 0.5  # and how much more a match counts there
FIRST_MESSAGES = 2  # what "at the start" names
COMMON_TERMS_LIFT = 1.5  # such terms still order what the others found
QUERY_TERMS = 16  # the rarest; a pasted page would otherwise match everything
KINDRED_WEIGHT = 0.3  # for "street" in a question about an address
FOLLOW_UP_TERMS = 3  # a question with no more terms may borrow
BORROWED_TERMS = 8  # this many from the latest exchange,
FOLLOW_UP_WEIGHT = 0.4  # at this weight if it has a word such as "it",
SHORT_QUESTION_WEIGHT = 0.1  # and otherwise at this
MEANING_WEIGHT = 0.4  # of the best embedding match, against the best word match
MEANING_LIFT = 0.2  # for each standard deviation of similarity
MEANING_FLOOR, MEANING_FLOOR_LIFT = 0.04, 0.8  # of the best score, so that room to spare goes to the next closest
MEANING_BESIDE_WORDS = (1, 0.15)  # the deviations above the mean, and the cosine, that count as a match
MEANING_ALONE = (2, 0.3)  # stricter, where no word confirms it
LOOKUP_COSINE = 0.4  # for a hit of `search_history` or `store.search` that has no word of the query
EMBEDDED_PASSAGES = 256  # that the caller's embedder judges in a lookup, or among a user's other chats
LONG_MESSAGE_EXPONENT = 0.6  # a message of many passages has many chances to match,
MANY_PASSAGES = 8  # counted up to here
FURTHER_PASSAGE_WEIGHT = 0.5  # for a message's passages after its best one
LEAST_SHARE_OF_BEST = 0.01  # weaker matches are noise
NEIGHBOUR_LIFT = (0.3, 0.4, 0, 0.5, 0.3)  # for the two messages before a match, and the two after it

# Remembering a user (benchmarks.memory)

PERSONAL_WEIGHTS = (0.5, 0.8, 1, 1, 1)  # by `Personal` grade: a statement outranks a question
PERSONAL_HEAD_STARTS = (-9, -9, 0, 0.5, 3)  # by that grade, in deviations of closeness: a taste need be little alike
STATEMENT_TOKENS, LONG_STATEMENT_COST = 45, 3  # a longer passage loses these deviations for each such length
LEAST_BEARING, LEAST_BEARING_ON_A_STATEMENT = 1, 4  # deviations with the head start, below which nothing is added
PERSONAL_SHARE, BEARING_EXPONENT = 0.1, 1.5  # of the best score, for each deviation beyond that
RESUMING_TERMS, RESUMING_SHARE = 5, 0.65  # a message with so many words of an old one returns to its subject,
RESUMED_MESSAGES, RESUMED_WEIGHT = 30, 0.4  # and what the user said in so many messages after that comes too
CORRECTING_COSINES = (0.5, 0.55)  # for the closest later passage that tells of a change, and for the next
CORRECTION_ROUNDS = 2  # a correction may have been corrected too
ABOUT_THE_USER_SHARE, ABOUT_THE_USER_TOKENS = 0.2, 1200  # of the room, and at most, whatever is asked
ENDING_SHARE = 0.3  # of that, for the end of the latest chat
TOKENS_OF_A_GRADE = 50  # a statement this much shorter ranks as one of the next grade: it is about nothing else
COMPARED_RULES, COMPARED_STATEMENTS, COMPARED_CHANGES = 300, 4000, 4000  # the newest, so that a turn's cost stays flat
ALIKE_QUOTES = 3  # further passages that differ from these only in figures come after all others

# Recall in a very long chat, whose cost must not grow with it (benchmarks.speed)

FULLY_RANKED_PASSAGES = 24_000  # about two million tokens; up to here, ranking all costs no more than choosing some
FIRST_LOOK_MATCHES = 16_000  # of the question's rarest terms, which choose
PROMISING_MESSAGES = 200  # this many to rank with their neighbours: several times what recall holds
FIRST_LOOK_CORRECTIONS, PROMISING_CORRECTIONS = 4000, 100  # the same for what may correct a statement; two are sent

# What a provider's rules take out of a request
ATTACHMENT_BATCHES = 4  # surplus ones go a quarter of the allowance at a time, since each change loses the cache
WIDENING_SHARE = 0.2  # of the budget: the steps in which the room that this frees is given back,
MOST_WIDENINGS = 4  # with this many tries

# After a provider has refused a request as too long

OVERFLOW_SHRINK = 0.92  # of the size that its figures suggest, since there is only one more try
BLIND_OVERFLOW_SHRINK = 0.5  # where it gives no figures
