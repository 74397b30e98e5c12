"""The build's own rules, on a small project that uses them."""

import shutil
import time

import pytest
from harness import ROOT, need

SCHEMAS = [
    "meta/protocol/index",
    "meta/protocol/protocol",
    "meta/protocol/volume_protocol",
    "store/protocol/requests",
]
PROJECT = f"""
cmake_minimum_required(VERSION 3.25)
project(Small LANGUAGES CXX)
include("{ROOT}/cmake/Toolchain.cmake")
find_package(fmt REQUIRED)
find_package(Threads REQUIRED)
add_library(FlatBuffers INTERFACE)
add_custom_target(schemas)
set(STOKEFS_GENERATED ${{PROJECT_SOURCE_DIR}}/generated)
include("{ROOT}/cmake/Unity.cmake")
add_executable(program main.cpp)
target_link_libraries(program PRIVATE fmt::fmt)
stokefs_precompile(program)
"""


@pytest.mark.slow
def test_a_changed_schema_reaches_the_program_through_the_compiler_s_cache(site, source):
    need(shutil.which("ccache"), "it needs ccache")
    site.env["CCACHE_DIR"] = str(site.root / "ccache")
    (source / "CMakeLists.txt").write_text(PROJECT)
    (source / "main.cpp").write_text("int main() { return kValue; }\n")
    for schema in SCHEMAS:
        header = source / f"generated/{schema}_generated.h"
        header.parent.mkdir(parents=True, exist_ok=True)
        header.touch()
    build = source / "build"

    def build_with(value):
        header.write_text(f"constexpr int kValue = {value};\n")
        time.sleep(1.1)  # ccache does not trust a file of this second.
        site.finish(site.spawn("cmake", "--build", build))
        site.finish(site.spawn(build / "program"), value)

    # Two new trees begin alike, and are then changed in different ways.
    for value in [2, 3]:
        site.finish(site.spawn("cmake", "-S", source, "-B", build, "-G", "Ninja"))
        build_with(1)
        build_with(value)
        shutil.rmtree(build)
