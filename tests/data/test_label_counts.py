"""Each client's labels, against a plain count of its shard."""

from collections import Counter

import numpy as np
import pytest

from raysim.data.load import load_data
from raysim.data.pooled import pool
from raysim.data.sources.function import Recipe, Survey
from raysim.job.load import load_job


def loaded(data, segment, given=None):
    job = load_job({"rounds": 1, "data": data, "segments": {"all": segment}})
    return load_data(job, given)[1:]


def counted(shards, clients):
    found = []
    for client in clients:
        rows = shards.rows("train", np.array([client])).copied()
        found += [(client, *each) for each in sorted(Counter(rows.y.tolist()).items())]
    return found


def entries(labels):
    return list(zip(labels.client, labels.label, labels.rows, strict=True))


@pytest.mark.parametrize(
    "data", [{"source": "digits", "partition": "dirichlet", "alpha": 0.2}, {"source": "synthetic"}]
)
def test_the_counts_are_those_of_the_shards_pooled_or_not(data):
    summary, shards = loaded(data, {"clients": 12})
    assert entries(summary.labels) == counted(shards, range(12))
    assert (summary.labels.is_sample, summary.labels.classes) == (False, 10)
    summary, shards = pool(summary, shards)
    assert entries(summary.labels) == counted(shards, [0])


def test_a_large_synthetic_fleet_is_sampled_unless_a_key_goes_by_label():
    data, segment = {"source": "synthetic", "classes": 2}, {"clients": 2100, "rows": 3}
    summary, shards = loaded(data, segment)
    sample = np.unique(summary.labels.client)
    assert summary.labels.is_sample
    assert (len(sample), np.diff(sample).max()) == (2000, 2)
    assert entries(summary.labels)[-1] == counted(shards, sample[-1:])[-1]
    labels = loaded(data, segment | {"dropout": {"by_label": [0, 1]}})[0].labels
    assert (labels.is_sample, labels.rows.sum()) == (False, 6300)


def test_surveys_of_interleaved_clients_are_put_in_order(tmp_path):
    (tmp_path / "own.py").write_text(
        "import numpy as np\ndef shard(c):\n    return np.ones((9, 2)), np.arange(9) % (c + 1)\n"
    )
    data = {"source": f"{tmp_path}/own.py:shard"}
    recipe = Recipe.of(load_job({"rounds": 1, "data": data, "segments": {"a": {"clients": 5}}}))
    surveys = [Survey.of(recipe.made(np.array(some))) for some in ([0, 2, 4], [1, 3])]
    assert entries(recipe.data_summary(surveys)[0].labels) == counted(recipe, range(5))


def test_data_with_no_classes_has_no_counts():
    assert loaded({"source": "quadratic"}, {"clients": 2})[0].labels is None
    given = np.ones((8, 2)), np.arange(8.0)
    assert loaded({"source": "python"}, {"clients": 2}, given)[0].labels is None
