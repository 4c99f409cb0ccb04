"""Runs the first recipe of docs/recipes.md, block by block, against MariaDB, HDFS and Hive."""

import os
import re
import subprocess
import uuid
from pathlib import Path

import pytest
import servers
from conftest import PROJECT
from test_statements import hive

LABEL = "answer"


@pytest.mark.skipif("ZIPPER_TEST_HDFS" not in os.environ, reason="needs .ci/with-hdfs")
def test_the_classic_job_runs_as_it_is_written(zipper, mariadb):
    recipe = (PROJECT / "docs/recipes.md").read_text().split("\n## ")[1]
    warehouse = f"{os.environ['ZIPPER_TEST_HDFS']}/{uuid.uuid4()}"
    variables = {
        "SHOP": mariadb.url(password=None),
        "MYSQL_PWD": servers.PASSWORD,
        "MEMBERS": f"{warehouse}/members",
        "PATH": f"{zipper.binary.parent}:{os.environ['PATH']}",
    }
    answers = []
    for language, block in re.findall(r"```(\w+)\n(.*?)```", recipe, re.DOTALL):
        if language == "sql" and block.startswith("-- In MariaDB"):
            mariadb(block)
        elif language == "sql":
            question = block.split("\n", 1)[1].replace("SELECT ", f"SELECT '#{LABEL}', ").strip().rstrip(";")
            answers.append(sorted(hive([Path("members.hql").read_text(), question])[LABEL]))
        elif language == "sh" and not block.startswith("export"):
            printed = subprocess.check_output(["sh", "-ec", block], env=os.environ | variables, text=True)
        elif language == "text":
            assert printed == block.replace("hdfs://namenode:8020/warehouse", warehouse)
    assert answers == [[["1", "北京", "10"], ["2", "深圳", "25.5"], ["3", "广州", "0"], ["4", "杭州", "5"]]]
