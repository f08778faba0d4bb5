"""Recognising the results in a folder that has no manifest, as those of version 0.1 have none.

A name proves nothing, so each file's content must also be as that version wrote it.
"""

import codecs
import json
import re
from pathlib import Path

from jaxcount.cli.result_names import RESULT

# The start of each table's header, after the byte-order mark.
_HEADERS = {
    "backtest.csv": "group",
    "best_checks.csv": "statistic,observed,median,",
    "best_summary.csv": "parameter,(mean|mode)",
    "checks.csv": "statistic,observed,median,",
    "classes.csv": "label,precision,recall,f1,support",
    "clusters.csv": "cluster,rows,",
    "comparison.csv": "process,log_predictive,",
    "curves.csv": "group,part,rows,",
    "discovery.csv": "group,rows,features,",
    "documents.csv": "row,(label,)?topic0",
    "effects.csv": "feature,contrast,log2_fold_change,",
    "forecast.csv": "rows,mean,lower,upper|step,(feature,mean|symbol,probability)",
    "labels.csv": "label,topic0,",
    "main_topics.csv": "row,rank,topic,share",
    "means.csv": "state,",
    "merges.csv": "cluster,left,right,cost,size",
    "predictions.csv": "row,(label,)?prediction,confidence",
    "priors.csv": "prior,clusters,log_evidence,",
    "rows.csv": "row,(label,)?cluster,uncertainty",
    "states.csv": "state,steps,uncertainty,stay",
    "steps.csv": ".*,state,uncertainty",
    "summary.csv": "parameter,(mean|mode)",
    "topics.csv": "topic,share,tokens,",
    "trace.csv": "chain,sweep,warmup,",
    "transitions.csv": "state,to_0",
    "words.csv": "topic,rank,word,",
}
_RESULT_KEYS = (
    *("predictions", "effects", "discovery", "best_checks"),
    *("num_topics", "num_clusters", "num_states"),
)
_PICTURE_NAME = re.compile(
    r"(best_checks|checks|clusters|confusion|discovery|documents|effects|features|matrix|priors"
    r"|reliability|states|topics|traces|transitions|tree|volcano)\.png"
)
# The chunk of a PNG file that says 130 dots to the inch.
_RESOLUTION = b"pHYs\0\0\x13\xfe\0\0\x13\xfe\x01"


def _start_of(path: Path) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read(4096)
    except OSError:
        return b""


def _is_result_object(path: Path) -> bool:
    try:
        result = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return False
    if not isinstance(result, dict):
        return False
    return "settings" in result and any(key in result for key in _RESULT_KEYS)


def _is_table(path: Path) -> bool:
    if path.name not in _HEADERS:
        return False
    header = _start_of(path).partition(b"\n")[0]
    # A spreadsheet that saved it again would have ended the line with a carriage return.
    pattern = codecs.BOM_UTF8 + f"({_HEADERS[path.name]})[^\r]*".encode()
    return re.fullmatch(pattern, header) is not None


def _is_picture(path: Path) -> bool:
    if path.name == "discovery.pdf":
        return _start_of(path).startswith(b"%PDF") and _is_picture(path.with_suffix(".png"))
    if not _PICTURE_NAME.fullmatch(path.name):
        return False
    start = _start_of(path)
    return b"Software\0Matplotlib" in start and _RESOLUTION in start


def unlisted_results(files: list[Path]) -> list[Path]:
    """The results among the files of one folder. A table counts only beside its JSON object."""
    objects = [path for path in files if path.name == RESULT and _is_result_object(path)]
    tables = list(filter(_is_table, files)) if objects else []
    return objects + tables + list(filter(_is_picture, files))
