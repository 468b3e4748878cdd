"""Test the manual's `uv` and Docker commands. The image's steps run on the host, without a container."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib

import httpx
import pytest

from graphrec.downloads import install_conda_environment
from graphrec.neo4j_server import fetch
from tests import datasets
from tests.datasets import REPOSITORY_ROOT
from tests.manual import CODE_BLOCK_PATTERN

DOCKERFILE = (REPOSITORY_ROOT / "Dockerfile").read_text("utf-8")
PAGES = [
    page.read_text("utf-8")
    for page in (REPOSITORY_ROOT / "README.md", *sorted((REPOSITORY_ROOT / "docs").glob("*.md")))
]
COMPOSE_VERSION = "5.5.1"


def run_command(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


def parse_dockerfile_instruction(pattern):
    return json.loads(re.search(rf"^{pattern} (\[.*\])$", DOCKERFILE, re.M)[1])


@pytest.fixture(scope="module")
def tool_environment(tmp_path_factory):
    """Run `uv tool install .` on the files that the Dockerfile copies. Return the new environment."""
    source, tools = tmp_path_factory.mktemp("source"), tmp_path_factory.mktemp("tools")
    for name in " ".join(re.findall(r"^COPY (.*) \S+$", DOCKERFILE, re.M)).split():
        assert f"!{name}\n" in (REPOSITORY_ROOT / ".dockerignore").read_text("utf-8")
        if (REPOSITORY_ROOT / name).is_dir():
            shutil.copytree(
                REPOSITORY_ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__")
            )
        else:
            shutil.copy(REPOSITORY_ROOT / name, source)
    uv_directories = {"UV_TOOL_DIR": str(tools), "UV_TOOL_BIN_DIR": str(tools / "bin")}
    uv = os.environ.get("UV", "uv")
    run_command(
        uv, "tool", "install", "--python", sys.executable, ".", cwd=source, env=os.environ | uv_directories
    )
    shutil.rmtree(source)
    return tools / "graphrec"


@pytest.fixture(scope="module")
def run_compose_block(tmp_path_factory):
    """Return a function that runs a block of the manual, with `docker compose config` in place of `up`."""
    prefix = install_conda_environment(
        f"docker-compose-{COMPOSE_VERSION}", [f"docker-compose =={COMPOSE_VERSION}"], "Docker Compose"
    )
    executable, config_directory = (
        shlex.quote(str(prefix / "bin/docker-compose")),
        tmp_path_factory.mktemp("docker"),
    )
    shell_stubs = f"""
    docker() {{ {executable} "${{@:2}}" --help >/dev/null && {executable} config --format json "${{@:4}}"; }}
    graphrec() {{ :; }}  # test_manual.py runs these
    """
    isolated_environment = {
        "DOCKER_CONFIG": str(config_directory),
        "DOCKER_HOST": f"unix://{config_directory}/none",
    }
    return lambda block: json.loads(
        run_command(
            "bash", "-ec", shell_stubs + block, cwd=REPOSITORY_ROOT, env=os.environ | isolated_environment
        )
    )["services"]


@pytest.fixture(scope="module")
def compose_services(run_compose_block):
    """The service configuration of each code block that runs `docker compose up`."""
    blocks = [
        block
        for page in PAGES
        for _, block in CODE_BLOCK_PATTERN.findall(page)
        if "docker compose up" in block
    ]
    return [run_compose_block(block) for block in blocks]


def test_image_uses_the_project_python_version():
    assert (
        f"FROM python:{(REPOSITORY_ROOT / '.python-version').read_text('utf-8').strip()}-slim\n" in DOCKERFILE
    )


def test_documented_extras_match_pyproject():
    extras = tomllib.loads((REPOSITORY_ROOT / "pyproject.toml").read_text("utf-8"))["project"][
        "optional-dependencies"
    ]
    assert set(re.findall(r"(?:--extra |'\.\[)(\w+)", "".join(PAGES))) == set(extras)


def test_installed_package_contains_every_file(tool_environment):
    def list_files(directory):
        paths = (path for path in directory.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
        return {path.relative_to(directory).as_posix() for path in paths}

    [installed] = tool_environment.glob("lib/*/site-packages/graphrec")
    assert list_files(installed) == list_files(REPOSITORY_ROOT / "graphrec") | {
        f"cypher/{name}" for name in list_files(REPOSITORY_ROOT / "cypher")
    }


def test_documented_compose_commands_publish_ports_on_loopback_only(compose_services):
    assert [sorted(block_services) for block_services in compose_services] == [
        ["neo4j"],
        ["graphrec", "neo4j"],
    ]
    all_services = compose_services[1]
    assert {port["host_ip"] for service in all_services.values() for port in service["ports"]} == {
        "127.0.0.1"
    }
    password = all_services["graphrec"]["environment"]["NEO4J_PASSWORD"]
    assert all_services["neo4j"]["environment"]["NEO4J_AUTH"] == f"neo4j/{password}"
    assert all_services["neo4j"]["image"] == f"neo4j:{fetch.NEO4J_VERSION}-community"


def test_image_command_serves_requests_and_passes_health_check(
    tool_environment, compose_services, g, workspace, tmp_path
):
    g.ingest(datasets.build_event_rows(datasets.NESTED_HISTORIES))
    variables = compose_services[1]["graphrec"]["environment"]
    variables |= {"NEO4J_URI": workspace.start().uri, "NEO4J_PASSWORD": workspace.auth[1]}
    options = {"cwd": tmp_path, "env": variables | {"PATH": str(tool_environment / "bin")}}  # with no Java
    command = [
        argument.replace("0.0.0.0", "127.0.0.1")
        for argument in parse_dockerfile_instruction("ENTRYPOINT") + parse_dockerfile_instruction("CMD")
    ]
    command += ["--port", "0", "--workers", "1", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options) as server:
        try:
            port = next(match[1] for line in server.stdout if (match := re.search(r"127.0.0.1:(\d+)", line)))
            auth_headers = {"X-API-Key": variables["GRAPHREC_API_KEY"]}
            with httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=300, trust_env=False) as http:
                response = http.get("/similar?item=A&model=swing", headers=auth_headers)
                assert response.json() == g.similar("A", model="swing").to_json()
                assert [http.get("/", headers=headers).status_code for headers in (auth_headers, {})] == [
                    200,
                    401,
                ]
            run_command(
                *(argument.replace("8000", port) for argument in parse_dockerfile_instruction(" +CMD")),
                **options,
            )
        finally:
            server.terminate()
