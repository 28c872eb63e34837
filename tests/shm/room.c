/* Opening with too little of what the provider needs. */
#include "support/op.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <unistd.h>

JOB_TEST(room, a_small_dev_shm_is_named, .ranks = 1, .no_endpoint = true)
{
    struct fabctx_ep_opts opts = job_options(rank, 0);
    if (unshare(CLONE_NEWNS) != 0 || mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) != 0)
        job_skip("this user may not make namespaces");
    CHECK_OK(mount("tmpfs", "/dev/shm", "tmpfs", 0, "size=4m"));
    CHECK_ERROR(fabctx_ep_open(&opts, &rank->ep), -ENOSPC, "/dev/shm");
}

JOB_TEST(room, a_lack_of_descriptors_is_named, .ranks = 1)
{
    struct fabctx_ep_opts opts = job_options(rank, 0);
    struct fabctx_ep *second;
    CHECK_OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){128, 128}));
    int last = -1;
    for (int fd; (fd = open("/dev/null", O_RDONLY)) >= 0;)
        last = fd;
    while (fabctx_ep_open(&opts, &second) != 0) {
        CHECK(strstr(fabctx_last_error(), strerror(EMFILE)));
        close(last--);
    }
    CHECK_OK(fabctx_ep_close(second, 0));
}
