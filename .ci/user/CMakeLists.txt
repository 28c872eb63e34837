# A user's project, which .ci/packages builds against each installation.
cmake_minimum_required(VERSION 3.16)
project(user C)

find_package(fabctx 999 QUIET)
if(fabctx_FOUND)
    message(FATAL_ERROR "the version file accepts a release that does not exist")
endif()
find_package(fabctx 1.0 REQUIRED COMPONENTS pmix)

add_executable(shared user_endpoint.c)
target_link_libraries(shared fabctx::fabctx)
install(TARGETS shared)
add_executable(static user_endpoint.c)
target_link_libraries(static fabctx::static)
add_executable(pmix pmix_ring.c)
target_link_libraries(pmix fabctx::pmix)
