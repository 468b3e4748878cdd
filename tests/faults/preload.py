"""Preloaded by the fork server: imports every module and loads the kernels, without starting a thread."""

from importlib import import_module

from graphrec.jobs.ingest import offline_import
from graphrec.models import registry
from graphrec.models.base import Run
from graphrec.store.model_registry import lease, publish, slots
from graphrec.store.write import batch_writer, link_writer, node_writer
from tests import datasets
from tests.faults import fault_fixture

for module in (
    "tenacity",
    "filelock",
    "jgo.constants",
    "rattler.package_streaming",
    "graphrec.jobs.admin.status",
    "tests.faults.operations",
):
    import_module(module)
for model_name, size_setting in fault_fixture.SIZE_SETTINGS.items():
    registry.create_model(model_name, {size_setting: 2}).fit(
        datasets.build_history_dataset(datasets.EXAMPLE_HISTORIES), Run(threads=1)
    )

# Small batch sizes give a small graph every kind of step that a large one has. A short lease lets a killed
# trainer's lease expire quickly.
batch_writer.BATCH_ROWS = link_writer.BATCH_ROWS = 50
node_writer.BATCH_NODES = slots.NODES_PER_CLEAR = 16
slots.VALUES_PER_WRITE, publish.PART_BYTES = 40, 1024
offline_import.MIN_EVENTS_IF_STOPPED = 1
lease.LEASE_MILLISECONDS = 300
