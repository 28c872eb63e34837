/* The measures of GPU memory, on the simulated device, which runs no kernels. */
#include "bench/bench.h"

#define SIMULATED "LD_LIBRARY_PATH=$FABCTX_TEST_BUILD/tests/device_sim:$LD_LIBRARY_PATH "

TestSuite(gpu, .timeout = 300);

Test(gpu, device_buffers_are_verified_and_raced_against_host_memory)
{
    assert_json(exited_with(0, shell(SIMULATED "fabctx-bench latency --memory CUDA --verify --json "
                                               "--sizes 1M --provider %s " BRIEFLY,
                                     available("shm"))),
                ".ok and all(.rows[]; .value > 0 and .verified > 0) and "
                "any(.rows[]; .subject == \"cuda, registered\") and "
                "any(.rows[]; .baseline == \"host memory\")");
}

Test(gpu, what_cannot_be_measured_is_refused)
{
    assert_contains(exited_with(2, shell("fabctx-bench latency --memory rocm"))->err,
                    "host or cuda");
    assert_contains(exited_with(2, shell("fabctx-bench put --memory cuda"))->err,
                    "no --memory cuda");
    assert_contains(exited_with(1, shell(SIMULATED "fabctx-bench jacobi --sizes 18 --provider %s",
                                         available("shm")))
                        ->err,
                    "multiples of 4");
}

Test(gpu, check_covers_gpus_if_there_are_any_and_names_the_paths)
{
    assert_json(exited_with(0, shell(SIMULATED "fabctx-bench check --json --ranks 3 --provider %s",
                                     available("shm"))),
                "[.rows[] | select(.check | test(\"GPU\"))] | length == 8 and "
                "all(.result == \"pass\") and ([.[].reason] | join(\" \") | test(\"ipc\") and "
                "test(\"pinned ring\") and test(\"device ring\") and test(\"staged\"))");
    assert_json(
        exited_with(0,
                    shell(SIMULATED "CUDA_VISIBLE_DEVICES= fabctx-bench check --json --provider %s",
                          available("shm"))),
        "[.rows[] | select(.check | test(\"GPU\")) | .result] | unique == [\"skip\"]");
}

Test(gpu, buffers_come_from_each_allocator)
{
    static const char *const kinds[] = {"cuda-mapped", "cuda-async"};
    for (size_t i = 0; i < 2; i++)
        assert_json(exited_with(0, shell(SIMULATED "fabctx-bench latency --memory %s --verify "
                                                   "--json --sizes 100k --provider %s " BRIEFLY,
                                         kinds[i], available("shm"))),
                    ".ok and all(.rows[]; .verified > 0)");
    assert_contains(exited_with(2, shell("fabctx-bench latency --kernels"))->err, "--memory cuda");
}
