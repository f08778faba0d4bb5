"""The time of `read_counts`, beside each format's usual reader followed by a conversion to CSR."""

import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import anndata
import biom
import h5py
import numpy as np
import pandas as pd
from common import parser, race, seconds
from scipy import io, sparse
from sklearn.datasets import load_svmlight_file
from sklearn.feature_extraction.text import CountVectorizer

import jaxcount as jc


def _long(frame: pd.DataFrame) -> Any:
    rows, columns = (pd.factorize(frame.iloc[:, axis])[0] for axis in (0, 1))
    return sparse.csr_array((frame.iloc[:, 2], (rows, columns)))


def _uci(path: Path) -> Any:
    rows, columns, counts = pd.read_csv(path, sep=" ", skiprows=3, header=None).to_numpy().T
    return sparse.csr_array((counts, (rows, columns)))


def _ldac(path: Path) -> Any:
    lines = path.read_text().splitlines()
    return [[tuple(map(int, pair.split(":"))) for pair in line.split()[1:]] for line in lines]


def _10x(path: Path) -> Any:
    names = [
        pd.read_csv(path / f"{x}.tsv.gz", sep="\t", header=None) for x in ("barcodes", "features")
    ]
    return io.mmread(path / "matrix.mtx.gz").T.tocsr(), names


def _10x_hdf5(path: Path) -> Any:
    with h5py.File(path) as file:
        group = file["matrix"]
        names = [group[x][()].astype(str) for x in ("barcodes", "features/name", "features/id")]
        return sparse.csr_array(tuple(group[x][()] for x in ("data", "indices", "indptr"))), names


def _messages(path: Path) -> Any:
    return CountVectorizer().fit_transform(pd.read_csv(path, sep="\t", header=None, quoting=3)[1])


def cases(data: Path, scratch: Path) -> dict[Path, Callable[[Path], Any]]:
    """The files in ``scratch`` are 20 Newsgroups or, if dense, part of `kos`."""
    news = jc.read_counts(data / "20news" / "train.svmlight.gz").matrix
    frame = pd.DataFrame(
        jc.read_counts(data / "kos" / "docword.kos.txt.gz").matrix[:, :2000].toarray()
    )
    frame = frame.add_prefix("word").set_axis(frame.index.map("post{}".format))
    io.mmwrite(scratch / "news.mtx", news)
    io.savemat(scratch / "news.mat", {"X": news.tocsc() * 1.0}, do_compression=True)
    sparse.save_npz(scratch / "news.npz", news)
    anndata.AnnData(sparse.csr_matrix(news, dtype="f4")).write_h5ad(
        scratch / "news.h5ad", compression="gzip"
    )
    frame.to_csv(scratch / "wide.csv")
    frame.to_parquet(scratch / "wide.parquet")
    frame.iloc[:300, :300].to_excel(scratch / "wide.xlsx")
    return {
        data / "20news" / "train.svmlight.gz": lambda x: load_svmlight_file(str(x)),
        data / "nips12" / "counts.mtx.gz": lambda x: io.mmread(x).tocsr(),
        scratch / "news.mtx": lambda x: io.mmread(x).tocsr(),
        data / "kos" / "docword.kos.txt.gz": _uci,
        data / "jacm" / "unfiltered.ldac": _ldac,
        scratch / "news.npz": sparse.load_npz,
        scratch / "news.mat": lambda x: io.loadmat(x)["X"].tocsr(),
        scratch / "wide.csv": lambda x: sparse.csr_array(pd.read_csv(x, index_col=0)),
        scratch / "wide.parquet": lambda x: sparse.csr_array(pd.read_parquet(x)),
        scratch / "wide.xlsx": lambda x: sparse.csr_array(pd.read_excel(x, index_col=0)),
        data / "lastfm" / "user_artists.tsv": lambda x: _long(pd.read_csv(x, sep="\t")),
        data / "otu" / "otu_table.tsv": lambda x: sparse.csr_array(
            pd.read_csv(x, sep="\t", skiprows=1, index_col=0).iloc[:, :-1].T
        ),
        data / "otu" / "otu_table.biom": lambda x: biom.load_table(x).matrix_data.T.tocsr(),
        data / "10x" / "filtered_feature_bc_matrix": _10x,
        data / "10x" / "filtered_feature_bc_matrix.h5": _10x_hdf5,
        data / "pbmc" / "pbmc68k.h5ad": anndata.read_h5ad,
        scratch / "news.h5ad": anndata.read_h5ad,
        data / "sms" / "SMSSpamCollection": _messages,
    }


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        for path, peer in cases(parser(__doc__).parse_args().data, Path(scratch)).items():
            times = race(7, ours=partial(jc.read_counts, path), peer=partial(peer, path))
            print(
                f"{path.name:32}{1e3 * times['ours']:6.1f} ms, {times['ours'] / times['peer']:.2f} "
                "× the peer's"
            )
    show_help = partial(
        subprocess.run, [sys.executable, "-m", "jaxcount", "--help"], capture_output=True
    )
    print(f"--help: {np.median([seconds(show_help) for _ in range(7)]):.2f} s")


if __name__ == "__main__":
    main()
