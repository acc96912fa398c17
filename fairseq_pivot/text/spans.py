"""Stretches of text to copy rather than translate, and text in which they are hidden."""

import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import regex

# Private-use characters, which no vocabulary has. A model reads a mask as one unknown word, and
# never sees the two marks that stand for a pair of tags.
MASK, OPENING, CLOSING = "\ue000", "\ue001", "\ue002"
MARKS = regex.compile(f"[{MASK}{OPENING}{CLOSING}]")

# Scripts in which an address or a figure runs straight into the next word.
UNSPACED = (
    r"\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
    r"\u3000-\u303f\u30fc\uff00-\uff0f\uff1a-\uffef"
)
_WORD_CHARACTER = rf"(?:[^\W{UNSPACED}]|\d)"
_WORD_START, _WORD_END = rf"(?<!{_WORD_CHARACTER})", rf"(?!{_WORD_CHARACTER})"

_EXTENSION = "(?:com|org|net|html?|txt|pdf|csv|json|xml|docx?|xlsx?|png|jpe?g|zip|py|js|exe)"
_FOLDER_OR_FILE = r"\\ [\w$.-]*[\w$] (?: (?:\ [\p{Lu}(][\w()]*+){1,2} (?=\\) )?"
# In "Plan B:\nEin Hund", the backslash starts a line break.
WINDOWS_PATH = rf"""
    {_WORD_START} (?: [A-Za-z]: (?!\\n\w*+(?![\\.]\w)) | (?<!\\)\\(?=\\[^n]) | %\w++% )
    (?:{_FOLDER_OR_FILE})++
  | (?<!{_WORD_CHARACTER}|[\\.-]) [A-Za-z\d_-]++ (?:\\[\w-]++)++ \.{_EXTENSION} {_WORD_END}
"""
_IN_URL = rf"""[^\s<>"“”«»(){UNSPACED}]"""
_ADDRESS = rf"""
    (?<!{_WORD_CHARACTER}|[.-]) (?: (?:https?|ftp):// | www\. | (?:[a-z\d-]++\.)++[a-z]{{2,}}/ )
    (?: {_IN_URL} | \({_IN_URL}*+\) )+ (?<![.,;:!?'’\]])
  | (?<!{_WORD_CHARACTER}|[.+-]) (?:{_WORD_CHARACTER}|[.+-])++
    @ (?:{_WORD_CHARACTER}|-)+ (?:\.(?:{_WORD_CHARACTER}|-)+)+
  | (?<!{_WORD_CHARACTER}|[./~-]) (?:~|\.\.?)? (?:/[\w.-]*\w){{2,}}+            # /usr/bin
  | (?<!{_WORD_CHARACTER}|[.-]) (?:[A-Za-z\d_-]++\.)++                          # notes.txt
    {_EXTENSION} {_WORD_END}
  | {WINDOWS_PATH}
  | {_WORD_START} [@\#] (?=\p{{L}}) {_WORD_CHARACTER}++                         # @name, #topic
"""

TAG = r"""
    </? [A-Za-z][\w:.-]*+ (?: \s (?: [^<>"']++ | "[^"<]*+" | '[^'<]*+' )*+ )? /?>
  | </?\d+/?> | <!--[^<>]*+>
"""
BBCODE = r"\[/?(?:[bius]|url|color|size|quote)(?:=[^][\s]*+)?\]"
_MARKUP = rf"""
    {TAG}
  | &(?:\w+|\#\w+);
  | {BBCODE}
  | \[(?=[^][]*+\]\([^()\s]*+\)) | \]\([^()\s]*+\) | `[^`\n]++`                 # Markdown
  | \*\*\*? | ~~ | (?<![\w*]) [*_] (?=\p{{L}}[^*_\n]*+[*_](?!\w)) | (?<=[\p{{L}}.,!?]) [*_] (?!\w)
"""

_NESTED_BRACES = r"[^{}\n]*+"
for _ in range(4):  # a bounded depth keeps the time linear
    _NESTED_BRACES = rf"(?: [^{{}}\n]++ | \{{{_NESTED_BRACES}\}} )*+"
TEMPLATE_CODE = rf"""
    \{{\{{[^{{}}\n]*+\}}\}} | \{{%[^{{}}\n]*+\}} | <[%?][^<>\n]*+(?<=[%?])>
  | \{{ \ ?\w++ ,\ ? (?:plural|select|choice|number|date|time) {_NESTED_BRACES} \}}     # ICU
"""
_PLACEHOLDER = rf"""
    %(?:\d+\$|\(\w+\))? [-+\#]? \d* (?:\.\d+)? (?:l{{0,2}}[sdifuxXeEgcr@]) (?![A-Za-z])
  | %[A-Za-z_]++% | %\d++ | %%
  | [$\#%]? (?: {TEMPLATE_CODE} | \{{[^{{}}\s]*+\}}
              | \{{ \ ?[^{{}}\s]++ (?:\ [^{{}}\s]++){{0,2}} (?<![.!?]) \ ?\}} )         # {{a name}}
  | \$[A-Za-z_][A-Za-z\d_]*+ | \$\([\w.]++\)
  | \[\p{{Lu}}[\p{{Lu}}\d_-]++\] | \[\[[\w.]++\]\]                                      # [NAME]
  | {_WORD_START} (?: __[A-Za-z\d_]++(?<=[^_]__) | (?<![:)]) :[a-z][A-Za-z\d_]*+:? {_WORD_END} )
  | \\[nt]
"""

_SPACE = r"[\ \u00a0\u2009\u202f]"
_NUMBER = rf"""
    (?: \d{{1,3}} (?:(?:{_SPACE}|['’])\d{{3}}(?!\d))++ | \d++
      | (?<!{_WORD_CHARACTER}|[.)\]"”“%]) \.\d++ )                              # .5
    (?:[.,:/–-]\d++)*+ (?: [½¼¾⅓⅔²³] | [.,][-–—]{{1,2}}+ {_WORD_END} )?         # 5,-
"""
_UNIT = rf"""
    (?: [%‰°\p{{Sc}}] (?<!%(?=[sd({{]|\d)) (?:(?<=°)[CF]{_WORD_END})? | [℃℉]
      | (?: km/h | m/s | [kcmµn]?m[²³]? | [kmµ]?g | [mc]?l | [kMGT]i?B | [kMG]?(?:Hz|Wh?) | kcal
          | mph | ms | px | dB | V | EUR | USD | GBP | CHF )
        (?![-'’]) {_WORD_END} )
"""
_SIGN = rf"(?: (?<!{_WORD_CHARACTER}|[-–+]) [-−–+±~≈<>≤≥\#] | [§№]{_SPACE}? )"
_FIGURE = rf"""
    # A code, such as A380, COVID-19 or max_size. In "12jährig", only the number is copied.
    {_WORD_START} (?: \p{{Lu}}++ - (?=\d) | (?=(?:[^\W\d_{UNSPACED}])++(?:\d|_++\w)) )
    {_WORD_CHARACTER}++ (?:[.-](?=\d){_WORD_CHARACTER}++)*+
  | {_SIGN}? (?:\p{{Sc}}{_SPACE}?-?)? {_NUMBER}
    (?: {_SPACE}? {_UNIT} | (?!\p{{Ll}}{{4}}\p{{L}}*+{_WORD_END}) {_WORD_CHARACTER}++ )?
"""

_PICTURE = r"""
    [\p{Extended_Pictographic}\p{Regional_Indicator}]
    [\p{Emoji_Modifier}\p{M}\U000e0020-\U000e007f]*
"""
EMOJI = rf"{_PICTURE} (?: \u200d {_PICTURE} )*"
_SYMBOL = rf"{EMOJI} | \p{{Sc}} | @@ | [▁{MASK}{OPENING}{CLOSING}]"  # @@ and ▁ mark subwords

SPANS = regex.compile(
    "|".join([_ADDRESS, _MARKUP, _PLACEHOLDER, _FIGURE, _SYMBOL]), flags=regex.VERBOSE
)
# Every span has a character outside this set or a stop or colon before a word; prose has neither.
_MAY_HAVE_SPANS = regex.compile(r"""[^\p{L}\p{M} ,;:!?'’"„“”()¿¡.-]|[.:]\w|www\.|\u2139""")
BARE_NUMBER = regex.compile(rf"[-−+]? {_NUMBER}", flags=regex.VERBOSE)
LETTER = regex.compile(r"\p{L}")

Range = tuple[int, int]


def find_spans(text: str) -> list[Range]:
    if not _MAY_HAVE_SPANS.search(text):
        return []
    return [span.span() for span in SPANS.finditer(text)]


class Mark(NamedTuple):
    kind: str  # MASK, OPENING or CLOSING
    position: int
    span: str


class MaskedText(NamedTuple):
    """Text with one mark in the place of each hidden span."""

    text: str
    spans: tuple[str, ...] = ()  # in the order of their marks

    @classmethod
    def of(cls, text: str, ranges: Iterable[Range]) -> "MaskedText":
        """Plain text with these ranges hidden. They are in order, and do not overlap."""
        visible, spans, position = [], [], 0
        for start, end in ranges:
            visible.append(text[position:start])
            spans.append(text[start:end])
            position = end
        return cls(MASK.join([*visible, text[position:]]), tuple(spans))

    def hiding(self, ranges: Iterable[Range]) -> "MaskedText":
        """With these ranges hidden too. Marks inside a range become part of its span."""
        earlier = iter(self.spans)
        visible: list[str] = []
        spans: list[str] = []
        position = 0
        for start, end in ranges:
            visible.append(self.text[position:start])
            spans.extend(itertools.islice(earlier, len(MARKS.findall(visible[-1]))))
            spans.append(fill(self.text[start:end], earlier))
            position = end
        return MaskedText(MASK.join([*visible, self.text[position:]]), (*spans, *earlier))

    def marks(self) -> Iterator[Mark]:
        for mark, span in zip(MARKS.finditer(self.text), self.spans, strict=True):
            yield Mark(kind=mark[0], position=mark.start(), span=span)

    def unmasked(self) -> str:
        return fill(self.text, iter(self.spans)) if self.spans else self.text


def fill(text: str, spans: Iterator[str]) -> str:
    """The text with each of its marks replaced by the next of the spans."""
    return MARKS.sub(lambda _: next(spans, ""), text)
