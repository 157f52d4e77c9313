"""Edge lists and exports of other tools load as they are, or the message names the option that settles them."""

import gzip
from datetime import UTC, datetime

import polars as pl
import pytest
import torch

from dgl_gt_datasets.tables import TableEncoding, read_tables

PATH = [("007", "7"), ("7", "10")]
LISTS = {
    "snap": "# Directed graph: a, b\n# FromNodeId\tToNodeId\n007\t7\n7\t10\n",
    "spaces": "007 7\n7 10",
    "aligned": "% asym unweighted\n  007   7 \r\n    7\t10\r\n",
    "later comment": "# one\n007 7\n# two\n7 10\n",
    "tight comment": "#Nodes: 3 Edges: 2\n007 7\n7 10\n",
    "networkx": "007 7 {}\n7 10 {}\n",
    "more columns": "007,7,-4,1289241911.7\n7,10,2,1289241941.5\n",
    "a gap in the first row": "007,7,\n7,10,2\n",
    "decimal commas": "007 7 0,5\n7 10 1,5\n",
    "header with spaces": "rater rated\n007 7\n7 10\n",
    "commented header": "# source,target\n007,7\n7,10\n",
    "numbered ends": "id_1,id_2\n007,7\n7,10\n",
    "reversed names": "when;To;From\n1;7;007\n2;10;7\n",
    "src and dst": "dst|src\n7|007\n10|7\n",
    "edge ids first": ",id,citing,cited\n0,1,007,7\n1,2,7,10\n",
    "padded title": "Ratings,,\n,,\nrater,rated,stars\n007,7,1\n7,10,5\n",
    "neo4j": ":START_ID(User),since:int,:END_ID(User),:TYPE\n007,1,7,KNOWS\n7,2,10,KNOWS\n",
}


def pairs(tables):
    ids = tables.ids.to_list()
    return sorted((ids[u], ids[v]) for u, v in zip(*tables.skeleton.graph.edges(), strict=True))


@pytest.mark.parametrize("form", LISTS)
def test_edge_lists_load_as_they_are_and_again_for_a_trained_model(save, fit_all, form):
    path = save(gzip.compress(LISTS[form].encode()), "edges.txt.gz")
    tables = read_tables(edges=path)
    assert pairs(tables) == pairs(read_tables(edges=path, **fit_all(tables)[1].read_options)) == PATH


@pytest.mark.parametrize(
    ("nodes", "edges", "options", "first"),
    [
        (None, "who,whom\nann,bob\n", {}, ("ann", "bob")),
        (None, "who,whom,\nann, bob,\n", {}, ("ann", "bob")),
        (None, "ann,bob\nbob,cy\n", {}, ("ann", "bob")),
        (None, "a1,a2\nb7,a40\n", {}, ("a1", "a2")),
        ("id\nann\nbob\ncy\ndee\n", "ann,bob\ncy,dee\n", {}, ("ann", "bob")),
        (None, "ann,bob\ncy,dee\n", {"header": False}, ("ann", "bob")),
        (None, "0,1\n5,6\n", {"header": True}, ("5", "6")),
        (None, "#ai,#ml\n#ml,c#\n#nlp,#ai\n", {}, ("#ai", "#ml")),
        (None, "a:b\nb:c\n", {"separator": ":"}, ("a", "b")),
        (None, "1,2,3\n", {"edge_columns": "weight,target,source"}, ("3", "2")),
        (None, "de,à\né,ü\n".encode("utf-16"), {"encoding": "utf-16"}, ("é", "ü")),
    ],
)
def test_the_first_row_is_an_edge_if_its_ids_or_an_option_say_so(save, fit_all, nodes, edges, options, first):
    paths = nodes and save(nodes), save(edges, "edges.csv")
    tables = read_tables(*paths, **options)
    assert pairs(tables)[0] == first and "who" not in tables.ids.cast(pl.String)
    assert pairs(read_tables(*paths, **fit_all(tables)[1].read_options)) == pairs(tables)


@pytest.mark.parametrize(
    ("edges", "options", "message"),
    [
        ("1,2\n2,3\n3,4,5\n4,5,6\n5,6,7\n", {}, "without the first line's 2 fields"),
        ("a:b\nb:c\n", {}, "`separator`"),
        ("when,a,b\n2024-01-31,1,2\n", {}, "no column 'source'"),
        ("target,other\n1,2\n", {}, "no column 'source'"),
        ("1,2\n", {"edge_columns": ["source"]}, "has 2 columns, but `edge_columns` names"),
        ("é,ü\n".encode("cp1252"), {}, "Name its `encoding`"),
        ("1,2\n", {"encoding": "klingon"}, "unknown encoding"),
        ("1,2\n", {"separator": "::"}, "one character"),
        ("# only a comment\n", {}, "is empty"),
    ],
)
def test_unclear_edge_lists_name_the_option(save, edges, options, message):
    with pytest.raises(ValueError, match=message):
        read_tables(edges=save(edges), **options)


def test_a_list_that_says_it_is_undirected_alone_in_its_folder(save, tmp_path):
    save("# Undirected graph: friends\n1\t2\n", "friends.txt")
    assert pairs(read_tables(edges=tmp_path)) == [("1", "2"), ("2", "1")]


def test_a_node_list_without_a_header(save):
    tables = read_tables(save("0 7\n1 5\n2 7\n"), save("0 2\n", "edges.txt"), node_columns="id,label")
    assert (tables.skeleton.labels.tolist(), pairs(tables)) == ([1, 0, 1], [("0", "2")])


def test_gephi(save, fit_all):
    nodes = save("Id,Label,timeset,Team\n0,Ann,,x\n1,Bob,,y\n2,Cy,,x\n")
    text = "Source,Target,Type,Id,Label,Weight\n0,1,Undirected,0,,2\n1,2,{},1,,\n"
    tables = read_tables(nodes, save(text.format("Undirected"), "edges.csv"))
    data, encoding, notes = fit_all(tables)
    assert (data.directed, data.labelled.any(), [column.name for column in encoding.columns]) == (
        False,
        False,
        ["Team"],
    )
    assert data.graph.edata["weight"].tolist() == [2, 2, 1, 1] and "empty for 1 edge" in notes
    mixed = read_tables(nodes, save(text.format("Directed"), "edges.csv"), label="Team")
    assert (pairs(mixed), mixed.skeleton.labels.tolist()) == ([("0", "1"), ("1", "0"), ("1", "2")], [0, 1, 0])
    classes = save("Id,Label\n0,x\n1,y\n2,x\n")
    assert read_tables(classes, save(text.format("Directed"), "edges.csv")).skeleton.labels.tolist() == [0, 1, 0]


def test_neo4j(save, fit_all):
    nodes = save("age:int,key:ID(A),fraud:boolean,x:IGNORE,:LABEL\n3,a,true,1,A\n5,b,false,2,A\n")
    tables = read_tables(nodes, save(":END_ID(A),weight:float,:START_ID(A)\na,2.5,b\n", "edges.csv"), label="fraud")
    data = fit_all(tables)[0]
    assert (pairs(tables), data.labels.tolist(), data.features.tolist()) == ([("b", "a")], [1, 0], [[-1], [1]])
    assert data.graph.edata["weight"].tolist() == [2.5]


@pytest.mark.parametrize("names", ["user_id,item_id", "userId,movieId", "customer,product", ":START_ID(A),:END_ID(B)"])
def test_two_kinds_of_node_are_not_merged_unasked(save, fit_all, names):
    path = save(f"{names}\n1,2\n2,1\n1,1\n")
    with pytest.raises(ValueError, match=r"--bipartite.*--no-bipartite"):
        read_tables(edges=path)
    for answer, nodes in ((True, 4), (False, 2)):
        _, encoding, notes = fit_all(read_tables(edges=path, bipartite=answer))
        assert len(read_tables(edges=path, **encoding.read_options).ids) == nodes
        assert ("1 loop" in notes) != answer


@pytest.mark.parametrize("names", ["follower_id,followee_id", "sender_id,receiver_id", "txId1,txId2", "rater,rated"])
def test_names_of_one_kind_need_no_answer(save, names):
    assert len(read_tables(edges=save(f"{names}\n1,2\n2,1\n")).ids) == 2


def test_a_node_table_of_one_kind(save):
    users = pl.DataFrame({"user_id": [1, 2], "label": ["a", "b"]})
    with pytest.raises(ValueError, match="--bipartite"):
        read_tables(users.rename({"user_id": "id"}), save("user,item\n1,2\n2,1\n"))
    tables = read_tables(users, save("item_id,user_id\n1,2\n"), id="user_id", bipartite=True)
    assert (pairs(tables), tables.skeleton.labels.tolist()) == ([("1", "2")], [-1, 0, 1])
    assert (tables.skeleton.type_names, tables.skeleton.node_types.tolist()) == (("item", "user"), [0, 1, 1])


@pytest.mark.parametrize("form", ["csv", "parquet"])
def test_dangling_edges_are_dropped_or_their_ends_added(tmp_path, fit_all, form):
    getattr(pl.DataFrame({"id": [2, 1], "x": [3, 1], "label": [0, 1]}), f"write_{form}")(path := tmp_path / f"n.{form}")
    edges = pl.DataFrame({"source": ["1", "new", "2"], "target": ["2", "1", "new"], "weight": [5, 6, 7]})
    with pytest.raises(ValueError, match=r"2 edges with an unknown id.*`dangling` to 'drop'.*'add'"):
        read_tables(path, edges)
    assert read_tables(path, edges, dangling="drop").skeleton.graph.edata["weight"].tolist() == [5]
    tables = read_tables(path, edges, dangling="add")
    for each in (tables, tables.in_memory()):
        data = fit_all(each)[0]
        assert (data.features.tolist(), data.labels.tolist()) == ([[-1, 0], [1, 0], [0, 1]], [1, 0, -1])
    assert pairs(tables) == [("1", "2"), ("2", "new"), ("new", "1")]


def test_the_column_that_holds_the_ends_is_the_id_or_is_suggested():
    nodes, edges = pl.DataFrame({"n": [0, 1], "account": ["b", "a"]}), pl.DataFrame({"from": ["a"], "to": ["b"]})
    assert pairs(read_tables(nodes, edges)) == [("a", "b")]
    with pytest.raises(ValueError, match="column 'account' of the node table has these ids"):
        read_tables(nodes.rename({"n": "id"}), edges)


def mean_time(encoding):
    return datetime.fromtimestamp(round(encoding.columns[0].mean[0] * 86_400), UTC).replace(tzinfo=None)


@pytest.mark.parametrize(
    "form",
    [
        "%Y-%m-%d 20:30:00 UTC",
        "%Y-%m-%d 12:30:00.000 -0800",
        "%Y-%m-%d 22:30:00.0000000 +02:00",
        "%Y-%m-%d 20:30:00+00",
        "%Y-%m-%dT20:30Z",
        "%Y-%m-%d 22:30:00 Europe/Berlin",
        "%Y/%m/%d 20:30:00",
        "%m/%d/%Y 8:30 PM",
        "%m/%d/%y 20:30",
        "%d/%m/%Y 20:30:00",
        "%d-%m-%Y 20:30",
        "%d.%m.%Y 20:30",
        "%d %b %y 20:30",
        "%Y-%m-%d 8:30 PM",
        "%d-%b-%y 08.30.00.000000 PM",
    ],
)
def test_timestamps(read_nodes, fit_all, form):
    column = [datetime(2024, 7, day).strftime(form) for day in (6, 18)]
    assert mean_time(fit_all(read_nodes({"at": column}))[1]) == datetime(2024, 7, 12, 20, 30)


def test_versions_and_codes_are_no_dates(read_nodes, fit_all):
    encoding = fit_all(read_nodes({"version": ["1.2.24", "1.3.11"], "batch": ["2024-01-01-A", "2024-01-02-B"]}))[1]
    assert [column.kind for column in encoding.columns] == ["category", "category"]


def test_day_and_month_are_settled_by_the_column_or_an_option_and_then_kept(read_nodes, fit_all):
    encoding = read_nodes({"at": ["01/02/2024", "01/04/2024", "01/31/2024"]}).fit(torch.arange(2))
    assert mean_time(encoding) == datetime(2024, 1, 3)
    encoding = TableEncoding.from_json(encoding.to_json())
    assert read_nodes({"at": ["01/05/2024"]}, **encoding.read_options).encode(encoding)[0].features.item() == 2
    with pytest.raises(ValueError, match=r"no date in it, such as '31/01/2024'.*`date_format`"):
        read_nodes({"at": ["31/01/2024"]}, **encoding.read_options).encode(encoding)
    with pytest.raises(ValueError, match="`date_format`"):
        fit_all(read_nodes({"at": ["02/01/2024", "04/01/2024"]}))
    for column, form in ((["02/01/2024", "04/01/2024"], "%d/%m/%Y"), ([20240102, 20240104], "%Y%m%d")):
        assert mean_time(fit_all(read_nodes({"at": column}, date_format=form).in_memory())[1]) == datetime(2024, 1, 3)
    with pytest.raises(ValueError, match="cannot use the date format"):
        fit_all(read_nodes({"at": ["a", "b"]}, date_format="%Q"))
