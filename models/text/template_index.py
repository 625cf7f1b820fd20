"""The live templates, indexed to find the one that matches a message and those that resemble another."""

from collections import defaultdict
from collections.abc import Iterator
from functools import reduce
from itertools import islice
from operator import getitem, ne
from typing import Any

from .masking import MASK
from .template import Template
from .words import WILDCARD, is_status_word

MIN_EVIDENCE = 4  # Four plain words, or two identifiers, in one position make it a wildcard.
CONSTANTS_PER_WILDCARD = 2  # A template with fewer constant words would match unrelated messages.
MAX_CANDIDATES = 32  # Compared for each rare word of a new template, which bounds its cost.
RARE_WORD_COUNT = 3
MAX_DEAD_PATHS = 1024  # Left in the trie by removed templates, before it is rebuilt.

type TrieNode = dict[str | None, Any]  # A word leads to a node, and None to the template that ends here.


class TemplateIndex:
    """Each dict keeps the order of insertion, so equal histories give equal results."""

    def __init__(self) -> None:
        self.by_id: dict[int, Template] = {}
        self._by_words: dict[tuple[str, ...], Template] = {}
        self._by_word: defaultdict[str, dict[int, Template]] = defaultdict(dict)
        self._trie: TrieNode | None = None  # Of the templates that have a wildcard; built on demand.
        self._dead_paths = 0

    def add_template(self, template: Template) -> None:
        self.by_id[template.id] = self._by_words[template.words] = template
        for word in template.words:
            self._by_word[word][template.id] = template
        if WILDCARD in template.words and self._trie is not None:
            _insert_template(self._trie, template)

    def remove_template(self, template: Template) -> None:
        del self.by_id[template.id], self._by_words[template.words]
        for word in set(template.words):
            del self._by_word[word][template.id]
            if not self._by_word[word]:
                del self._by_word[word]
        if WILDCARD in template.words and self._trie is not None:
            del reduce(getitem, template.words, self._trie)[None]
            self._dead_paths += 1
            if self._dead_paths > MAX_DEAD_PATHS:
                self._trie, self._dead_paths = None, 0

    def find_match(self, words: tuple[str, ...]) -> Template | None:
        """Return the template that matches `words` with the most constants."""
        if template := self._by_words.get(words):
            return template
        if self._trie is None:
            self._trie = {}
            for template in self._by_word.get(WILDCARD, {}).values():
                _insert_template(self._trie, template)
        matches = _search_trie(self._trie, words)
        return min(
            matches, key=lambda item: (item.words.count(WILDCARD) - len(item.words), item.id), default=None
        )

    def find_instances(self, pattern: Template) -> list[Template]:
        """Return the templates whose messages all match `pattern`."""
        trie: TrieNode = {}
        _insert_template(trie, pattern)
        candidates = min((self._by_word[word] for word in pattern.words if word != WILDCARD), key=len)
        return [template for template in candidates.values() if _search_trie(trie, template.words)]

    def find_variable_positions(self, template: Template) -> tuple[int, ...]:
        """Return the fewest positions in which `template` and similar ones have shown enough values."""
        if not (similar := list(self._list_similar(template))):
            return ()
        tokens, evidence = template.tokens, template.evidence
        constant_count = len(template.words) - template.words.count(WILDCARD)
        groups: defaultdict[tuple[int, ...], list[Template]] = defaultdict(list)
        for other in similar:
            positions = tuple(index for index, token in enumerate(other.tokens) if token != tokens[index])
            lost_count = sum(tokens[index] not in (MASK, WILDCARD) for index in positions)
            if constant_count - lost_count >= CONSTANTS_PER_WILDCARD * len(positions) and all(
                evidence[index] and other.evidence[index] for index in positions
            ):
                groups[positions].append(other)
        for positions in sorted(groups, key=lambda positions: (len(positions), positions)):
            members = [
                template,
                *(item for key in groups if set(key) <= set(positions) for item in groups[key]),
            ]
            if all(
                sum({item.tokens[index]: item.evidence[index] for item in members}.values()) >= MIN_EVIDENCE
                for index in positions
            ):
                return positions
        return ()

    def _list_similar(self, template: Template) -> Iterator[Template]:
        """Yield recent templates with as many tokens, which share a rare word and most others."""
        words = dict.fromkeys(template.words)
        postings = [
            self._by_word[word] for word in words if word != WILDCARD and len(self._by_word[word]) > 1
        ]
        if len(postings) < CONSTANTS_PER_WILDCARD:
            return
        candidates: dict[int, Template] = {}
        for posting in sorted(postings, key=len)[:RARE_WORD_COUNT]:
            candidates.update(islice(reversed(posting.items()), MAX_CANDIDATES))
        del candidates[template.id]
        tokens = template.tokens
        max_differences = len(tokens) // (CONSTANTS_PER_WILDCARD + 1)
        for other in candidates.values():
            if (
                len(other.tokens) == len(tokens)
                and sum(map(ne, tokens, other.tokens, strict=True)) <= max_differences
            ):
                yield other


def _insert_template(node: TrieNode, template: Template) -> None:
    for word in template.words:
        node = node.setdefault(word, {})
    node[None] = template


def _search_trie(root: TrieNode, words: tuple[str, ...]) -> list[Template]:
    """Advance all matching nodes together, so that no node is visited twice for one word."""
    nodes = _skip_wildcards([root])
    for word in words:
        following = [node[word] for node in nodes if word in node]
        wildcards = [node[WILDCARD] for node in nodes if WILDCARD in node]
        if wildcards and word != WILDCARD and not is_status_word(word):
            following += wildcards
        if not following:
            return []
        nodes = _skip_wildcards(following)
    return [node[None] for node in nodes if None in node]


def _skip_wildcards(nodes: list[TrieNode]) -> list[TrieNode]:
    for node in nodes:  # The list grows while it is read.
        if WILDCARD in node:
            nodes.append(node[WILDCARD])
    return list({id(node): node for node in nodes}.values())
