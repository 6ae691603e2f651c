import pytest

HEADER = """% A comment
@RELATION shop
@attribute 'baby needs' { t}
@attribute tea {0,1}
@ATTRIBUTE total {low, 'very high, really', '?'}
@attribute jam numeric
@attribute note string

@data
"""


def test_dense_rows(read_baskets):
    rows = (
        "t,1,low,1,x\n% note\n?, 0 ,'very high, really',0.0,'it\\'s' % why\n?,?,'?',?,?\n?,0,?,0,?"
    )
    assert read_baskets(HEADER + rows, format="arff") == [
        ["baby needs", "tea", "total=low", "jam", "note=x"],
        ["total=very high, really", "note=it's"],
        ["total=?"],
        [],
    ]
    assert read_baskets(HEADER + "t,1,low,1,x", format="arff", skip_columns=3) == [
        ["jam", "note=x"]
    ]
    assert read_baskets(HEADER, format="arff") == []


def test_sparse_rows_omit_the_first_value(read_baskets):
    rows = "{0 t, 3 1}\n{}\nt,0,?,0,?\n{1 1,2 ?}\n{2 'very high, really'}\n"
    assert read_baskets(HEADER + rows, format="arff") == [
        ["baby needs", "total=low", "jam"],
        ["total=low"],
        ["baby needs"],
        ["tea"],
        ["total=very high, really"],
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (HEADER + "t,1,low,1", "line 10.*5 values"),
        (HEADER + "t,1,low,1,x,{2}", "weights"),
        (HEADER + "{0 t}, {2}", "weights"),
        (HEADER + "{5 t}", "above 4"),
        (HEADER + "t,1,lwo,1,x", "\"total\" has the value 'lwo'"),
        (HEADER + "t,1,low,2.5,x", '"jam".*Discretize'),
        ("@attribute bag relational\n@data\n", "line 1.*not an ARFF @attribute"),
        ("@attribute a {t}\n@attribute a {t}\n@data\n", "declared twice"),
        ("tea,milk\n", "no ARFF header"),
    ],
)
def test_invalid_files_are_refused(read_baskets, content, message):
    with pytest.raises(ValueError, match=message):
        read_baskets(content, format="arff")
