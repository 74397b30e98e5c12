"""The check that includes point one way, on small trees."""

import sys

import pytest
from harness import ROOT

WRONG = {
    "has no sources": {},
    "new/a.h is in no layer": {"new/a.h": "core/b.h"},
    "in no layer below": {"core/a.h": "client/b.h"},
    "which is a server's": {"client/a.cpp": "meta/server/b.h"},
    "transport/tcp/b.h includes transport/c.h": {
        "transport/a.h": "transport/tcp/b.h",
        "transport/tcp/b.h": "transport/c.h",
    },
    "fs/x/three/c.cpp includes fs/x/one/a.h": {
        "fs/x/one/a.cpp": "fs/x/two/deep/b.h",
        "fs/x/two/b.cpp": "fs/x/three/c.h",
        "fs/x/three/c.cpp": "fs/x/one/a.h",
    },
}


def check(site, source, includes, status):
    for name, header in includes.items():
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        (source / name).write_text(f'#include "{header}"\n')
    return site.finish(site.spawn(sys.executable, ROOT / ".ci/layers.py", source), status).stdout


@pytest.mark.parametrize("complaint", WRONG)
def test_an_include_that_points_the_wrong_way_is_named(site, source, complaint):
    assert complaint in check(site, source, WRONG[complaint], 1)


def test_includes_that_point_down_pass(site, source):
    includes = {
        "job/a.cpp": "meta/server/b.h",
        "meta/server/b.h": "meta/protocol/c.h",
        "store/server/d.cpp": "store/server/d.h",
    }
    assert check(site, source, includes, 0) == ""
