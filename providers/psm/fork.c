/* Each time PSM opens an endpoint, it registers an exit handler that unlinks all its segments, even
 * if a forked child runs it. Exit handlers run in reverse order, so we register one on either side
 * of PSM's. In a child they do this:
 *
 *   before_psm_exits  gives each of the parent's segments a second name
 *   PSM's handler     unlinks the first name
 *   after_psm_exits   restores the first name, and removes the second
 */
#include "psm/fork.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define SPARE_SUFFIX ".kept"
#define SPARE_PATH_MAX (FCX_SEGMENT_PATH_MAX + sizeof(SPARE_SUFFIX))

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct fcx_link guards = {&guards, &guards};
/* Held from our first handler to our second, so that children that exit together take turns, and so
 * that fcx_segment_exists can wait for a name to come back. */
static int folder_lock = -1;

static void name_spare(const char *path, char spare[SPARE_PATH_MAX])
{
    snprintf(spare, SPARE_PATH_MAX, "%s" SPARE_SUFFIX, path);
}

static void for_inherited(void (*act)(const char *path, const char *spare))
{
    /* In a child, the thread that held the mutex at the fork does not exist. */
    if (pthread_mutex_trylock(&mutex) != 0)
        return;
    FCX_FOR_EACH (link, &guards) {
        const struct fcx_fork_guard *guard = fabctx_container_of(link, struct fcx_fork_guard, link);
        char spare[SPARE_PATH_MAX];
        name_spare(guard->path, spare);
        if (guard->owner != getpid())
            act(guard->path, spare);
    }
    pthread_mutex_unlock(&mutex);
}

static void add_spare_name(const char *path, const char *spare)
{
    if (folder_lock < 0)
        folder_lock = fcx_lock_segment_folder();
    /* It fails if the parent has closed the endpoint, and then there is nothing to keep. */
    (void)!link(path, spare);
}

static void restore_name(const char *path, const char *spare)
{
    (void)!link(spare, path);
    unlink(spare);
}

static void before_psm_exits(void)
{
    for_inherited(add_spare_name);
}

static void after_psm_exits(void)
{
    for_inherited(restore_name);
    fcx_unlock_segment_folder(folder_lock);
    folder_lock = -1;
}

void fcx_fork_guard_prepare(void)
{
    atexit(after_psm_exits);
}

void fcx_fork_guard_start(struct fcx_fork_guard *guard, const char *path)
{
    *guard = (struct fcx_fork_guard){.owner = getpid(), .path = path};
    pthread_mutex_lock(&mutex);
    fcx_list_append(&guards, &guard->link);
    pthread_mutex_unlock(&mutex);
    atexit(before_psm_exits);
}

void fcx_fork_guard_stop(struct fcx_fork_guard *guard)
{
    pthread_mutex_lock(&mutex);
    fcx_list_remove(&guard->link);
    pthread_mutex_unlock(&mutex);
}

bool fcx_segment_exists(const char *path)
{
    if (access(path, F_OK) == 0)
        return true;
    int lock = fcx_lock_segment_folder();
    bool exists = access(path, F_OK) == 0;
    fcx_unlock_segment_folder(lock);
    return exists;
}
