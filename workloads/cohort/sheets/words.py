"""The words that people write for yes, no, a split, a finding and the like."""

import ast
import json
import re
import unicodedata
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from difflib import get_close_matches

from workloads.cohort.case import Split
from workloads.cohort.centre import Centre, LabelSheet
from workloads.cohort.datasets import presets
from workloads.cohort.radiograph.selection import view_in
from workloads.cohort.sheets.faults import Faults
from workloads.errors import InputError, suggestion

# Only joins that follow a letter and lead on are dropped, so `-1` and `nodule -` keep their meaning.
NEEDLESS = re.compile(r"(?<=[^\W\d_])([\s_.-]+(?=\w)|\.$)|(?<=\d)([.,]0+)?(e\+?0+)?$")
PADDING = " \t\xa0'\""


def plain(text: str) -> str:
    """Lower case, with full-width letters and the typographer's minus made ordinary."""
    return unicodedata.normalize("NFKC", text).replace("\N{MINUS SIGN}", "-").casefold().strip()


def fold(text: str) -> str:
    """One spelling for `Pleural Effusion`, `pleural_effusion` and `PleuralEffusion`, or for 1 and 1.0."""
    return NEEDLESS.sub("", plain(text))


def _words(listed: str) -> frozenset[str]:
    return frozenset(map(fold, listed.split()))


YES = _words("1 +1 + (+) yes y true t present positive pos 예 네 유 있음 양성 참 ✓ ✔")
NO = _words("0 -0 (-) no n false f absent negative neg none 아니오 아니요 무 없음 음성 거짓")
UNCERTAIN = _words(
    "-1 ? ± +/- u uncertain unknown unsure equivocal indeterminate possible suspected suspicious questionable "
    "doubtful n/a 불확실 모름 미상 의심"
)
EMPTY = _words("na nan null <na> \\n") | {""}  # as R, pandas and databases write an empty cell
NORMAL = _words("normal no_finding no_findings none negative 정상 없음 이상_없음 소견_없음")
# In a list of findings these say that the report cannot be trusted to name them all, as in PadChest and Open-i.
UNREADABLE = _words(
    "exclude excluded suboptimal_study unchanged non_diagnostic unreadable uninterpretable no_indexing "
    "technical_quality_of_image_unsatisfactory 판독_불가"
)
QUALIFIERS = UNCERTAIN | _words("left right lt rt bilateral both small large multiple mild moderate severe probable")
JOINS = re.compile(r"""[/+&:(){}\[\]"']|\b(?:and|or|with)\b""")
READER_HEADINGS = (
    "reader reader_id reader_name rad_id radiologist radiologist_id radiologist_name annotator annotator_id "
    "annotator_name rater rater_id observer observer_id labeler labeller 판독의"
)
TOTALS = _words("total totals grand_total subtotal sum count mean average 합계 총계 소계 계 평균")
# Alone, X may be a tick and a dash may be a blank. Beside their opposites they can only mean no.
PAIRS = (("o", "x"), ("○", "x"), ("○", "\N{MULTIPLICATION SIGN}"), ("+", "-"))

_SPLIT_WORDS: dict[Split, str] = {
    "train": "train training train_val 학습 훈련",
    "validation": "validation val valid validate dev development tune tuning 검증 튜닝",
    "test": "test testing holdout held_out 테스트 시험",
}
SPLITS = {word: split for split, listed in _SPLIT_WORDS.items() for word in _words(listed)}
_SEX_WORDS = {"F": "f female woman 여 여자 여성", "M": "m male man 남 남자 남성", "O": "o other 기타"}
SEXES = {word: sex for sex, listed in _SEX_WORDS.items() for word in _words(listed)}
LATERAL = "lateral"  # or any other view that is not frontal
PERHAPS_LATERAL = "perhaps lateral"  # the sheet leaves it in doubt, so only the image's own tags could say
NOT_FRONTAL = re.compile(
    r"costal|\bribs?\b|swimmer|axial|coronal|sagittal|tangential|lordo|apical|exclude|specimen|\b(ct|mri?|l)\b"
)
# These say how the patient stood, or nothing at all.
NO_VIEW = re.compile(
    r"(\W|_|frontal|front|f|chest|thorax|cxr|x.?ray|view|(semi.?)?(erect|upright)|supine|standing|sitting|portable"
    r"|mobile|bedside|unk(nown)?|unspecified|none|n/a|정면|흉부|미상)*+"
)


def truth_words(sheet: LabelSheet, used: set[str]) -> dict[str, bool | None]:
    """The meaning of each folded value, in a sheet whose label cells hold the values `used`."""
    meanings: dict[str, bool | None] = {}
    for yes, no in PAIRS:
        if {yes, no} <= used:
            meanings |= {yes: True, no: False}
    declared = ((sheet.present, True), (sheet.absent, False), (sheet.uncertain, None))
    no_words = NO - {"none"} if used & {"0", "false"} else NO  # beside those, None is how Python writes a gap
    for words, meaning in ((YES, True), (no_words, False), (UNCERTAIN, None), *declared):
        meanings |= dict.fromkeys(map(fold, words), meaning)
    return meanings


def view_named(text: str) -> str | None:
    """PA, AP or LATERAL, in any of the words that a DICOM tag may use. A word that is not known may be any view."""
    view = view_in(capitals := plain(text).upper())
    if view == "other" or NOT_FRONTAL.search(plain(text).replace("_", " ")):
        return LATERAL
    # A cell such as "PA and lateral" names the examination, and no view.
    is_understood = any(map(view_in, re.split(r"\W+", capitals))) or NO_VIEW.fullmatch(plain(text))
    return view if view or is_understood or fold(text) in EMPTY else PERHAPS_LATERAL


def person(patient: str) -> str:
    """One spelling for p7 and P7, or for 0007 and the 7 that a spreadsheet leaves of it."""
    return (patient.casefold() if patient.isascii() else plain(patient)).lstrip("0") or patient[:1]


def age_in_years(text: str) -> int | None:
    """From 57, 57.5, 057Y, 018M or 57세. Ages from 90 are rare enough to identify, so all are 90."""
    found = re.fullmatch(r"(\d{1,3}(?:[.,]\d+)?(?:e\+0\d)?)\s*(y|yrs?|years?|세|\+|m|w|d)?", plain(text))
    if not found:
        return None
    years = int(float(found[1].replace(",", "."))) // {"m": 12, "w": 52, "d": 365}.get(found[2], 1)
    return min(years, 90) if years <= 125 else None


@dataclass(frozen=True)
class Vocabulary:
    """A centre's words for the study's findings."""

    findings: tuple[str, ...]
    meanings: Mapping[str, tuple[int, ...]]  # a folded word's places in `findings`; none if it is ignored
    spellings: Mapping[str, str]  # each folded word as the study file has it
    normal: frozenset[str]  # folded words that mean no finding at all
    unlabelled: frozenset[int]
    named: frozenset[int]  # the findings that the study file gives this centre's words for
    unreadable: frozenset[str]  # folded words that make unknown whatever a list leaves out
    ignores_others: bool
    checks_spelling: bool  # a public set's words may be near each other, and are no typos

    @staticmethod
    def of(name: str, centre: Centre, findings: Sequence[str]) -> "Vocabulary":
        for key, given in (("names", centre.names), ("unlabelled", centre.unlabelled)):
            for finding in (finding for finding in given if finding not in findings):
                raise InputError(
                    f"centres.{name}.{key}: {finding!r} is not one of the study's findings. "
                    + suggestion(finding, findings)
                )
        names: dict[str, Sequence[str]] = dict(centre.names)
        unlabelled = set(centre.unlabelled)
        if centre.dataset:
            preset = presets()[centre.dataset]
            names = {**preset.words_for(findings), **names}
            unlabelled.update(finding for finding in findings if preset.labels and finding not in names)
        named = [(word, findings.index(finding)) for finding, words in names.items() for word in words]
        meanings: dict[str, tuple[int, ...]] = {}
        for word, place in named:
            meanings[fold(word)] = (*meanings.get(fold(word), ()), place)
        for place, finding in enumerate(findings):
            meanings.setdefault(fold(finding), (place,))
        for word in centre.ignore:
            if meanings.setdefault(fold(word), ()):
                raise InputError(f"centres.{name}.ignore: {word!r} also names a finding. Keep one of the two.")
        return Vocabulary(
            findings=tuple(findings),
            meanings=meanings,
            spellings={fold(word): word for word in (*findings, *(word for word, _ in named), *centre.ignore)},
            normal=frozenset(word for word in (*NORMAL, *map(fold, centre.labels.absent)) if not meanings.get(word)),
            unlabelled=frozenset(map(findings.index, unlabelled)),
            named=frozenset(map(findings.index, names)),
            unreadable=frozenset(
                word for word in (*UNREADABLE, *map(fold, centre.labels.uncertain)) if not meanings.get(word)
            ),
            ignores_others=centre.ignore_others,
            checks_spelling=not centre.dataset,
        )

    def words_in(self, cell: str) -> list[str]:
        """The items of `a|b`, `a; b`, `a, b`, or a JSON or Python list. A named word may hold a comma."""
        if fold(cell) in self.meanings:
            return [cell]
        if (items := _literal_items(cell)) is not None:
            return [word for item in items for word in self.words_in(item.strip())]
        words = []
        for item in re.split(r"[|;\r\n]", cell.strip("[]{}")):
            pieces = [item] if fold(item.strip(PADDING)) in self.meanings else re.split(r"[,、]|' '", item)
            words += [piece.strip(PADDING) for piece in pieces]
        return [word for word in words if word]

    def knows(self, word: str) -> bool:
        return (folded := fold(word)) in self.meanings or folded in self.normal or folded in self.unreadable

    def ignores(self, word: str) -> bool:
        return self.meanings.get(fold(word)) == ()

    def places(self, word: str, rows: Iterable[int], faults: Faults, column: str = "") -> tuple[int, ...]:
        """The findings that a word names. An ignored word, or one for normal, names none."""
        if self.knows(word) or (self.ignores_others and not self.checks_spelling):
            return self.meanings.get(fold(word), ())
        near = []
        if self.ignores_others:  # even then a typo must not become a negative
            named = [known for known, places in self.meanings.items() if places]
            near = get_close_matches(fold(word)[:100], named, n=1, cutoff=0.9) or self._findings_within(word)
            if not near:
                return ()
        elif len(faults.cells) < 1000:  # the search is slow
            near = get_close_matches(fold(word)[:100], self.spellings, n=1, cutoff=0.75)
        hint = f" Did you mean {self.spellings[near[0]]!r}?" if near else ""
        others = "" if self.ignores_others else ", or give the centre `ignore_others: true`"
        faults.add(
            f"a word{column and f' in {column}'} is not a known finding.{hint} "
            f"Correct it, or list it under `names` or `ignore`{others}.",
            rows,
            word,
        )
        return ()

    def _findings_within(self, word: str) -> list[str]:
        """Those in `left effusion`, `nodule/mass`, `nodule effusion` or odd JSON. `pericardial effusion` has none."""
        parts = JOINS.split(plain(word)[:200].replace("_", " "))
        phrases = [[each for each in part.split() if fold(each) not in QUALIFIERS] for part in parts]
        found = [fold(" ".join(phrase)) for phrase in phrases]
        found += [fold(each) for phrase in phrases if all(map(self.knows, phrase)) for each in phrase]
        return [each for each in found if self.meanings.get(each)]


def _literal_items(cell: str) -> list[str] | None:
    """The words in a JSON or Python value, such as Label Studio's {"choices": ["a"]}. None for other text."""
    # NumPy prints an array with no commas, which Python would read as one long word.
    if cell.startswith(("[", "{", "(")) and not re.search(r"""['"]\s+['"]""", cell):
        for parse in json.loads, ast.literal_eval:
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError), warnings.catch_warnings():
                warnings.simplefilter("ignore")  # Python's warnings quote the text
                return list(_strings(parse(cell)))
    return None


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, dict):
        named = [item for key, item in value.items() if str(key).endswith(("labels", "choices"))]
        if not named and not all(item in (0, 1) for item in value.values()):
            raise ValueError
        value = named or [key for key, is_present in value.items() if is_present]
    if isinstance(value, list | tuple | set):
        for item in value:
            yield from _strings(item)
    else:
        yield str(value)
