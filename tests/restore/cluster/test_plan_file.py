from hypothesis import given, settings
from hypothesis import strategies as st

from logkeel.restore.cluster.plan import ClusterPlan, ClusterRestore, PartitionLog
from logkeel.restore.cluster.plan_file import read_cluster_plan, write_cluster_plan
from logkeel.restore.kraft.plan import Plan
from logkeel.restore.kraft.plan_file import Restore

KEY = b"k" * 32
LOGS = st.dictionaries(
    st.text(), st.tuples(st.builds(PartitionLog, producers=..., tail=..., places=...)), max_size=2
)


@settings(max_examples=10)
@given(
    st.builds(
        ClusterRestore,
        controllers=st.builds(Restore, plan=st.builds(Plan), key=st.just(KEY)),
        plan=st.builds(ClusterPlan),
        logs=LOGS,
    )
)
def test_any_plan_of_a_cluster_and_its_controllers_survives_a_round_trip(tmp_path_factory, restore):
    path = tmp_path_factory.mktemp("plan") / "plan.json"
    write_cluster_plan(path, restore)
    sealed = read_cluster_plan(path)
    assert sealed.complete(sealed.controllers.unseal(KEY)) == restore
