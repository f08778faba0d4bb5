"""Tables as sequencing tools write them, and columns that only look like counts."""

import json
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest

import jaxcount as jc

RNG = np.random.default_rng(0)
LIBRARIES = [f"lib{i}" for i in range(6)]
GENES = pd.DataFrame(RNG.poisson(50, (12, 6)), [f"g{i}x" for i in range(12)], LIBRARIES)
FISH = pd.DataFrame(RNG.poisson(2, (8, 5)), columns=["cod", "ling", "dab", "sole", "hake"])
GROUPS = "sample,group\n" + "".join(f"lib{i},{'ab'[i % 2]}\n" for i in reversed(range(6)))


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("groups.csv").write_text(GROUPS)


def assert_holds(counts, frame):
    assert counts.matrix.toarray().tolist() == frame.to_numpy().tolist()
    assert counts.column_names.tolist() == frame.columns.tolist()


def test_semicolons_with_decimal_commas(read):
    ages = ["37,8", "63,125", "NA", "64", "1,5", "20,0"]
    lines = [f"{name};{age}\n" for name, age in zip(LIBRARIES, ages, strict=True)]
    Path("about.csv").write_text("sample;age\n" + "".join(lines))
    counts = read(GENES.T.to_csv(sep=";"), metadata="about.csv", label_column="")
    np.testing.assert_array_equal(counts.row_data.age, [37.8, 63.125, np.nan, 64, 1.5, 20])
    assert "split at semicolons" in counts.notes
    for text in "date;level\n2023-01-01;94,7\n2023-01-02;111,2\n", "level\n94,7\n111,2\n":
        with pytest.raises(ValueError, match=r"fractional value \(94.7\) at line 2"):
            read(text)
        assert read(text, round_counts=True).matrix.toarray().tolist() == [[95], [111]]


@pytest.mark.parametrize("cell", ["1.234", "1,234"])
def test_thousands_are_not_rounded_away(read, cell):
    with pytest.raises(ValueError, match="thousands separator"):
        read(f"id;oak;elm\na;{cell};5\nb;987;0\n", round_counts=True)


@pytest.mark.parametrize("header", ["ID No", "Quadrat", "Falle", "age"])
def test_a_first_column_that_never_repeats_is_not_counted(read, header):
    table = FISH.set_axis(pd.Index([36, 7, 58, 3, 12, 90, 41, 5], name=header)).to_csv()
    with pytest.raises(ValueError, match=f"Set name_column to '{header}', or to ''"):
        read(table)
    assert_holds(read(table, name_column=header), FISH)
    assert read(table, name_column="").shape == (8, 6)


@pytest.mark.parametrize(
    ("header", "values"),
    [
        ("Jahr", [2019, 2019, 2021, 2020, 2020, 2019, 2021, 2021]),
        ("Datum", [20230101, 20230101, 20230214, 20230214, 20230301, 20230301, 20230101, 20230301]),
        ("Falle", [1, 2, 3, 4, 1, 2, 3, 4]),
        ("Block", [1, 1, 2, 2, 3, 3, 4, 4]),
        ("Nummer", [3, 4, 9, 12, 30, 31, 50, 77]),
        ("Parzelle", [1, 1, 1, 2, 2, 3, 4, 4]),
        ("Gewicht", [310, 452, 310, 620, 185, 770, 505, 452]),
        ("Depth_m", [5, 10, 5, 20, 5, 10, 20, 5]),
        ("age", [31, 45, 31, 62, 18, 77, 50, 45]),
    ],
)
@pytest.mark.parametrize("place", [0, 5])
def test_numbers_that_no_counts_resemble(read, header, values, place):
    table = FISH.set_axis(list("abcdefgh"))
    table.insert(place, header, values)
    with pytest.raises(ValueError, match=rf"\['{header}'\] look like metadata"):
        read(table.to_csv())
    assert_holds(read(table.to_csv(), metadata_column=header), FISH)
    assert_holds(read(table.to_csv(), metadata_column=""), table)


def test_totals_are_found_under_any_name(read):
    with pytest.raises(ValueError, match="'Gesamt', is the sum"):
        read(GENES.T.assign(Gesamt=GENES.sum()).to_csv())
    with pytest.raises(ValueError, match="'Summe', is the sum"):
        read(GENES.T.assign(Summe=GENES.sum()).T.to_csv())
    with pytest.raises(ValueError, match="line 2, 'Summe', is the sum"):
        read(GENES.T.assign(Summe=GENES.sum()).T[::-1].to_csv())


def test_numbers_before_a_family_of_headers(read):
    table = FISH.set_axis(list("abcdefgh")).set_axis([f"Otu{i}" for i in range(5)], axis=1)
    dominated = table.assign(Otu0=table["Otu0"] + 900)
    assert_holds(read(dominated.to_csv()), dominated)
    table.insert(0, "Alter", [3, 9, 4, 4, 12, 7, 2, 9])
    with pytest.raises(ValueError, match=r"\['Alter'\] look like metadata"):
        read(table.to_csv())


def test_numbers_about_features_are_no_samples(read):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.negative_binomial(0.3, 0.001, (400, 4)), columns=list("ABCD"))
    table = table.set_axis([f"g{i}" for i in range(400)])
    sizes = rng.integers(200, 5000, 400)
    table.insert(0, "Breite", sizes)
    with pytest.raises(ValueError, match=r"\['Breite'\] look like metadata"):
        read(table.to_csv(), transpose=True)
    counts = read(table.rename(columns={"Breite": "entrez_id"}).to_csv(), transpose=True)
    assert_holds(counts, table.drop(columns="Breite").T)


def test_features_are_named_by_a_later_column(read):
    assert_holds(read(GENES.assign(what=GENES.index).to_csv(index=False), transpose=True), GENES.T)


def test_decimal_commas_with_thousands(read):
    Path("m.csv").write_text("Probe;Gewicht\nb;1.160,5\na;12.000,25\n")
    counts = read("Probe;x;z\na;1;0\nb;0;2\n", metadata="m.csv")
    assert counts.row_data["Gewicht"].tolist() == [12000.25, 1160.5]
    with pytest.raises(ValueError, match="It is a folder"):
        read("Probe;x;z\na;1;0\nb;0;2\n", metadata=".")


def test_mothur(read):
    otus = GENES.T.set_axis([f"Otu{i:03}" for i in range(12)], axis=1)
    shared = otus.rename_axis("Group").reset_index()
    shared.insert(0, "label", 0.03)
    shared.insert(2, "numOtus", 12)
    text = shared.to_csv(sep="\t", index=False)
    lines = [f"{name}\t9\tBacteria(100);A;B;C;D;G{i % 2}(98);\n" for i, name in enumerate(otus)]
    Path("a.taxonomy").write_text("OTU\tSize\tTaxonomy\n" + "".join(lines[::-1]))
    counts = read(text, "a.shared", metadata="groups.csv", taxonomy="a.taxonomy")
    assert_holds(counts, otus)
    assert counts.labels.tolist() == list("ababab")
    assert_holds(counts.sum_columns("genus"), otus.T.groupby(["G0", "G1"] * 6).sum().T)
    with pytest.raises(ValueError, match="each of the labels"):
        read(text + text.partition("\n")[2].replace("0.03", "0.05"))


@pytest.mark.parametrize(
    "names", [["__no_feature", "__ambiguous", "__not_aligned"], ["N_unmapped", "N_noFeature"]]
)
def test_summary_lines_are_left_out(read, names):
    table = pd.concat([GENES, pd.DataFrame(5000, names, LIBRARIES)])
    long = table.T.stack().rename_axis(["sample", "gene"]).rename("count")
    for text in table.to_csv(), table.T.to_csv(), long.to_csv():
        counts = read(text)
        assert_holds(counts, GENES.T)
        assert f"{len(names)} summary lines left out, such as {names[0]!r}" in counts.notes
    assert_holds(read(table.lib0.to_csv(sep="\t", header=False)), GENES.T[:1])


def test_one_library_of_star(read):
    def written(forward):
        table = pd.DataFrame({2: GENES.lib0, 3: forward, 4: GENES.lib0 - forward})
        names = ["N_unmapped", "N_multimapping", "N_noFeature", "N_ambiguous"]
        return pd.concat([pd.DataFrame(900, names, [2, 3, 4]), table]).to_csv(
            sep="\t", header=False
        )

    assert_holds(read(written(GENES.lib0 // 2)), GENES.T[:1])
    assert_holds(read(written(1)), GENES.T[:1] - 1)
    with pytest.raises(ValueError, match=r"forward strand\. Set count_column"):
        read(written(GENES.lib0 // 3))
    assert_holds(read(written(GENES.lib0 // 3), count_column="3"), GENES.T[:1] // 3)


@pytest.mark.parametrize("mark", ["|", "; "])
def test_nested_ranks(read, mark):
    genera = [f"k__B{mark}p__P{i // 6}{mark}g__G{i // 3}" for i in range(12)]
    species = GENES.set_axis([f"{x}{mark}s__S{i}" for i, x in enumerate(genera)])
    ranks = [
        species.groupby(lambda name, n=n: mark.join(name.split(mark)[:n])).sum() for n in (1, 2, 3)
    ]
    table = pd.concat([*ranks, species])
    counts = read(table.to_csv(sep="\t"), transpose=True)
    assert_holds(counts, species.T)
    assert_holds(read(table.T.to_csv(sep="\t")), species.T)
    assert counts.sum_columns("phylum").matrix.toarray().tolist() == ranks[1].T.values.tolist()
    # Reads that were resolved only to a higher rank are features of their own.
    unresolved = pd.concat([*(x // 40 for x in ranks), species])
    assert_holds(read(unresolved.to_csv(sep="\t"), transpose=True), unresolved.T)


@pytest.mark.parametrize(
    "names",
    [
        [f"ENSMUSG{i:011}.2" for i in range(12)],
        [f"ASV_{i}" for i in range(12)],
        [f"{i + 2**127:x}" for i in range(12)],
        ["Actb", "Rpl3", "mt-Co1", *GENES.index[3:]],
    ],
)
def test_rows_named_like_features_need_transpose(read, names):
    with pytest.raises(ValueError, match="Set transpose"):
        read(GENES.set_axis(names).to_csv())
    assert_holds(read(GENES.set_axis(names).to_csv(), transpose=True), GENES.set_axis(names).T)


def test_metadata_of_the_columns_needs_transpose(read):
    with pytest.raises(ValueError, match=r"names the columns of the counts.*Set transpose"):
        read(GENES.to_csv(), metadata="groups.csv")


def test_estimated_counts_are_rounded_on_request(read):
    estimates = GENES + RNG.uniform(-0.45, 0.45, GENES.shape)
    np.save("a.npy", estimates.T)
    with pytest.raises(ValueError, match="set round_counts"):
        read(estimates.to_csv(), transpose=True)
    assert_holds(read(estimates.round(3).to_csv(), transpose=True, round_counts=True), GENES.T)
    assert (jc.read_counts("a.npy", round_counts=True).matrix.toarray() == GENES.T.values).all()
    salmon = pd.DataFrame({"Length": 900, "EffectiveLength": 750.5, "TPM": 3.5}, GENES.index)
    salmon = salmon.assign(NumReads=estimates.lib0).rename_axis("Name").to_csv(sep="\t")
    assert_holds(read(salmon, round_counts=True), GENES.T[:1])
    with pytest.raises(ValueError, match="Negative"):
        read("id,oak\na,-0.2\n", round_counts=True)


def test_brackens_combined_table(read):
    table = pd.DataFrame({"taxonomy_id": range(500, 512), "taxonomy_lvl": "S"}, GENES.index)
    for name, reads in GENES.items():
        table[f"{name}_num"] = reads
        table[f"{name}_frac"] = reads / reads.sum()
    counts = read(table.rename_axis("name").to_csv(sep="\t"))
    assert_holds(counts, GENES.T)
    assert counts.row_names.tolist() == LIBRARIES
    assert counts.column_data.columns.tolist() == ["taxonomy_id", "taxonomy_lvl"]


@pytest.mark.parametrize(
    "path", ["aligned/{}.sorted.bam", "star/{}/Aligned.bam", "{}Aligned.out.bam", "{}_S1_L001"]
)
def test_paths_are_joined_to_the_names_in_them(read, path):
    counts = read(GENES.rename(columns=path.format).to_csv(), transpose=True, metadata="groups.csv")
    assert counts.labels.tolist() == list("ababab")
    assert f"{path.format('lib0')!r} taken for 'lib0'" in counts.notes
    twice = GENES.rename(columns={"lib1": "lib0.again"}).rename(columns=path.format)
    with pytest.raises(ValueError, match="No column holds the names"):
        read(twice.to_csv(), transpose=True, metadata="groups.csv")


def test_names_in_any_column_come_before_positions(read):
    table = GENES.T.assign(run="x", pond=LIBRARIES).to_csv(index=False)
    assert read(table, metadata="groups.csv", name_column="").labels.tolist() == list("ababab")


def test_metadata_with_other_names_is_refused(read):
    for text, message in [
        (GROUPS.replace("lib", "library").replace("library0", "lib0"), "lacks 5 of the 6 names"),
        (GROUPS.replace("lib3", "LIB3"), "no line for 'lib3', but one for 'LIB3'"),
    ]:
        Path("other.csv").write_text(text)
        with pytest.raises(ValueError, match=message):
            read(GENES.T.to_csv(), metadata="other.csv")


def test_a_comment_that_fills_its_row_is_no_header(read):
    text = GROUPS.replace(",", "\t").replace("sample", "sample-id")
    Path("about.tsv").write_text("# the library\tits treatment\n" + text)
    counts = read(GENES.T.to_csv(), metadata="about.tsv")
    assert counts.row_data.group.tolist() == list("ababab")
    assert_holds(read("#" + "note," * 12 + "end\n" + GENES.T.to_csv()), GENES.T)


@pytest.mark.parametrize("header", ["Feature ID\tTaxon\n", ""])
def test_a_separate_taxonomy(read, header):
    lines = [f"{name}\tk__Bacteria; p__P{i % 2}\n" for i, name in enumerate(GENES.index)]
    Path("taxonomy.tsv").write_text(header + "".join(lines[:0:-1]))
    phyla = read(GENES.T.to_csv(), taxonomy="taxonomy.tsv").sum_columns("phylum")
    groups = ["unassigned", *["P1", "P0"] * 5, "P1"]
    assert_holds(phyla, GENES.groupby(groups, sort=False).sum().T)


def test_loom_entities_and_accessions():
    with h5py.File("a.loom", "w") as file:
        file["matrix"] = np.eye(2, dtype=int)
        file["row_attrs/Accession"] = ["ENSG01", "ENSG02"]
        file["col_attrs/CellID"] = ["caf&#233;", "R&amp;D"]
    counts = jc.read_counts("a.loom")
    assert counts.row_names.tolist() == ["café", "R&D"]
    assert counts.column_names.tolist() == ["ENSG01", "ENSG02"]


def test_a_warning_of_the_workbook_library_is_not_damage(monkeypatch):
    def complain(*_):
        raise DeprecationWarning("an old default")

    GENES.to_excel("a.xlsx")
    monkeypatch.setattr("jaxcount.io.tables.workbooks._sheet_xml", complain)
    with pytest.raises(DeprecationWarning):
        jc.read_counts("a.xlsx")


def test_inspect_shows_depths_and_nearly_empty_rows(run):
    GENES.T.mul([1, 1, 0, 1, 1, 1], axis=0).add([0, 0, 1, 0, 0, 0], axis=0).to_csv("a.csv")
    result = json.loads(run("inspect a.csv --json").stdout)
    assert (result["depths"]["min"], result["nearly_empty_rows"]) == (12, ["lib2"])
    assert "nearly empty rows (1): lib2 (12)" in run("inspect a.csv").stdout
