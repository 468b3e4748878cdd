"""Starting and stopping Spark."""

import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pyspark
from py4j.protocol import Py4JError
from pyspark import SparkConf, SparkContext
from pyspark.errors import PySparkException
from pyspark.java_gateway import launch_gateway
from pyspark.sql import SparkSession

from graphrec.errors import GraphRecError, UsageError
from graphrec.progress import track_progress
from graphrec.spark.shared_directory import create_private_directory

SPARK_ERRORS = (Py4JError, PySparkException, ConnectionRefusedError)
LOOPBACK_ADDRESS = "127.0.0.1"


def is_local_master(master: str) -> bool:
    return re.fullmatch(r"local(-cluster)?(\[.*\])?", master) is not None


def get_active_master() -> str | None:
    """Return the master of this process's active session, such as a notebook's, or None."""
    context = SparkContext._active_spark_context
    return context.master if context else None


@contextmanager
def open_session(master: str, get_java_path: Callable[[], Path]) -> Iterator[SparkSession]:
    """Yield the process's active session and leave it running, or start a session and stop its JVM on exit."""
    if active_master := get_active_master():
        if master != active_master:
            raise UsageError(
                f"This process already has a Spark session on {active_master}.",
                hint=f"Stop it to use {master}.",
            )
        yield SparkSession.builder.getOrCreate()
        return
    with create_private_directory() as directory, ExitStack() as stack:
        log_path, environment = (
            directory / "spark.log",
            _build_environment(master, get_java_path(), directory),
        )
        conf = SparkConf().setAll(list(_build_spark_config(master).items()))
        with (
            track_progress("Starting Spark"),
            translate_errors(f"Spark did not start on {master}", log_path),
            _override_environment(environment),
        ):
            spark = _start_session(conf, log_path, stack)
        with translate_errors("Spark stopped", log_path):
            yield spark


def _build_spark_config(master: str) -> dict[str, str]:
    settings = {"spark.master": master, "spark.app.name": "graphrec", "spark.ui.showConsoleProgress": "false"}
    if is_local_master(master):
        settings |= {
            "spark.ui.enabled": "false",
            "spark.driver.host": LOOPBACK_ADDRESS,
            "spark.driver.bindAddress": LOOPBACK_ADDRESS,
        }
        # Spark generates a secret, which blocks other local users from its ports.
        if "cluster" not in master:
            settings["spark.authenticate"] = "true"
    return settings


def _build_environment(master: str, java_path: Path, directory: Path) -> dict[str, str]:
    variables = {"JAVA_HOME": str(java_path.parents[1])}
    if not is_local_master(master):
        return variables | {"PYSPARK_PYTHON": os.environ.get("PYSPARK_PYTHON", sys.executable)}
    # A separate SPARK_HOME keeps executor files out of the installed package. It omits the zipped copy of PySpark,
    # which each worker would recompile and then re-index for every task.
    for name in ("bin", "jars"):
        (directory / name).symlink_to(Path(pyspark.__file__).with_name(name), target_is_directory=True)
    return variables | {
        "SPARK_HOME": str(directory),
        "SPARK_SCALA_VERSION": "2.13",
        "SPARK_LOCAL_DIRS": str(directory),
        "SPARK_LOCAL_IP": LOOPBACK_ADDRESS,
        "PYSPARK_PYTHON": sys.executable,
    }


@contextmanager
def _override_environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Temporarily set `variables` in os.environ, the only environment that PySpark passes to the JVM."""
    previous_values = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            del os.environ[name]
        os.environ.update(previous_values)


def _start_session(conf: SparkConf, log_path: Path, stack: ExitStack) -> SparkSession:
    pool = stack.enter_context(ThreadPoolExecutor(1))
    if SparkContext._gateway is None:
        with log_path.open("wb") as output:
            SparkContext._ensure_initialized(
                gateway=launch_gateway(conf, {"stdout": output, "stderr": output})
            )
        stack.callback(_stop_jvm)
    # On the main thread, SparkContext would permanently replace the SIGINT handler.
    spark = SparkSession(pool.submit(SparkContext, conf=conf).result())
    stack.callback(_stop_session, spark)
    return spark


def _stop_session(spark: SparkSession) -> None:
    with suppress(*SPARK_ERRORS):  # the JVM may have exited
        spark.stop()


def _stop_jvm() -> None:
    gateway, SparkContext._gateway, SparkContext._jvm = SparkContext._gateway, None, None
    assert gateway
    gateway.shutdown()
    gateway.proc.stdin.close()  # the JVM exits when its stdin closes
    gateway.proc.wait()


@contextmanager
def translate_errors(message_prefix: str, log_path: Path | None = None) -> Iterator[None]:
    """Convert Spark errors to a one-line GraphRecError. The JVM log at `log_path` takes priority as more specific."""
    try:
        yield
    except SPARK_ERRORS as error:
        log_text = log_path.read_text(errors="replace") if log_path and log_path.exists() else ""
        raise GraphRecError(
            f"{message_prefix}: {_extract_cause(log_text + os.linesep + str(error))}"
        ) from None


def _extract_cause(traceback_text: str) -> str:
    """Return the line that states the cause, from Java and Python stack traces."""
    graphrec_messages = re.findall(r"^graphrec\.errors\.\w+: (.+)", traceback_text, re.MULTILINE)
    causes = re.findall(r"(?:^|: |\" )(?:\w+\.)*(\w*(?:Error|Exception): .+)", traceback_text, re.MULTILINE)
    return (
        graphrec_messages
        or causes
        or traceback_text.strip().splitlines()[-1:]
        or ["no error message was logged"]
    )[0][:400].rstrip(". ") + "."
