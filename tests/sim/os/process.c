/* Processes, their file descriptors, and what /proc shows of them. */
#include "os/process.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#define FIRST_PID 100
#define FIRST_FD 3
#define PROC "/proc/"

struct sim_thread *sim_self;

static struct sim_process **processes;
static unsigned process_count;

struct sim_process *sim_process_create(unsigned host)
{
    struct sim_process *process = sim_new(sizeof(*process));
    process->index = process_count;
    process->host = host;
    process->main.process = process;
    fcx_list_init(&process->blocks);
    processes = sim_grow(processes, process_count, sizeof(struct sim_process *));
    processes[process_count++] = process;
    return process;
}

void sim_enter(struct sim_process *process)
{
    SIM_CHECK(!sim_self || !sim_self->lock_count, "a call returned with a lock held");
    sim_self = process ? &process->main : NULL;
}

void sim_process_check_clean(const struct sim_process *process)
{
    sim_heap_check_empty(process);
    for (int i = 0; i < SIM_FILES_MAX; i++)
        SIM_CHECK(!process->files[i].open, "leak: file descriptor %d is open", FIRST_FD + i);
    for (int i = 0; i < SIM_KEYS_MAX; i++)
        SIM_CHECK(!process->keys[i], "leak: a thread-specific key was not deleted");
}

void sim_process_end(struct sim_process *process)
{
    sim_threads_kill(process);
    sim_heap_free_all(process);
    memset(process->files, 0, sizeof(process->files));
    process->state = sim_one_in(2) ? SIM_ZOMBIE : SIM_REAPED;
}

void sim_processes_free(void)
{
    sim_self = NULL;
    while (process_count)
        free(processes[--process_count]);
    free(processes);
    processes = NULL;
}

bool sim_inject(unsigned rate)
{
    if (!sim_chance(rate))
        return false;
    sim_self->process->faults++;
    sim.faults_injected++;
    return true;
}

static int fail_with(int error)
{
    errno = error;
    return -1;
}

int sim_file_open(const struct sim_file *file)
{
    struct sim_file *files = sim_self->process->files;
    int i = 0;
    while (i < SIM_FILES_MAX && files[i].open)
        i++;
    SIM_CHECK(i < SIM_FILES_MAX, "leak: the process has no file descriptor left");
    files[i] = *file;
    files[i].open = true;
    return FIRST_FD + i;
}

static struct sim_file *find_file(struct sim_process *process, long fd)
{
    bool exists = fd >= FIRST_FD && fd < FIRST_FD + SIM_FILES_MAX;
    return exists && process->files[fd - FIRST_FD].open ? &process->files[fd - FIRST_FD] : NULL;
}

struct sim_file *sim_file_at(int fd)
{
    struct sim_file *file = find_file(sim_self->process, fd);
    SIM_CHECK(file, "file descriptor %d is not open", fd);
    return file;
}

int sim_libc_close(int fd)
{
    sim_file_at(fd)->open = false;
    return 0;
}

static int open_or_fail(const struct sim_file *file)
{
    if (!sim_inject(sim.faults.setup_error))
        return sim_file_open(file);
    SIM_REACHED("fault: no file descriptor");
    return fail_with(EMFILE);
}

int sim_libc_eventfd(unsigned count, int flags)
{
    (void)flags;
    return open_or_fail(&(struct sim_file){.signalled = count != 0});
}

int sim_libc_eventfd_write(int fd, eventfd_t value)
{
    sim_file_at(fd)->signalled |= value != 0;
    return 0;
}

int sim_libc_eventfd_read(int fd, eventfd_t *value)
{
    *value = sim_file_at(fd)->signalled;
    sim_file_at(fd)->signalled = false;
    return *value ? 0 : fail_with(EAGAIN);
}

int sim_libc_epoll_create1(int flags)
{
    (void)flags;
    return open_or_fail(&(struct sim_file){0});
}

int sim_libc_epoll_ctl(int epoll_fd, int operation, int fd, struct epoll_event *event)
{
    (void)operation;
    (void)event;
    sim_file_at(epoll_fd);
    sim_file_at(fd);
    return 0;
}

int sim_libc_memfd_create(const char *name, unsigned flags)
{
    struct sim_file file = {0};
    (void)flags;
    snprintf(file.text, sizeof(file.text), "/memfd:%s", name);
    return open_or_fail(&file);
}

int sim_libc_getentropy(void *bytes, size_t len)
{
    for (size_t i = 0; i < len; i++)
        ((uint8_t *)bytes)[i] = (uint8_t)sim_below(UINT8_MAX + 1);
    return 0;
}

pid_t sim_libc_getpid(void)
{
    return (pid_t)(FIRST_PID + sim_self->process->index);
}

/* NULL once it has been reaped. */
static struct sim_process *find_process(long pid)
{
    SIM_CHECK(pid >= FIRST_PID && pid - FIRST_PID < (long)process_count, "no process has id %ld",
              pid);
    struct sim_process *process = processes[pid - FIRST_PID];
    SIM_CHECK(process->host == sim_self->process->host, "a process of another host is probed");
    return process->state == SIM_REAPED ? NULL : process;
}

int sim_libc_kill(pid_t pid, int signal)
{
    SIM_CHECK(!signal, "the library sends a signal");
    return find_process(pid) ? 0 : fail_with(ESRCH);
}

/* The process that /proc/PID/... or /proc/self/... names, with the rest of the path in `*rest`. */
static struct sim_process *parse_path(const char *path, const char **rest)
{
    SIM_CHECK(strncmp(path, PROC, strlen(PROC)) == 0, "the simulator has no file %s", path);
    long pid = strtol(path + strlen(PROC), NULL, 10);
    *rest = strchr(path + strlen(PROC), '/') + 1;
    return pid ? find_process(pid) : sim_self->process;
}

int sim_libc_open(const char *path, int flags, ...)
{
    struct sim_file file = {0};
    const char *rest;
    const struct sim_process *process = parse_path(path, &rest);
    (void)flags;
    if (!process)
        return fail_with(ENOENT);
    if (strcmp(rest, "stat") == 0)
        snprintf(file.text, sizeof(file.text), "1 (sim) %c 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 1 0",
                 process->state == SIM_ZOMBIE ? 'Z' : 'S');
    else if (strcmp(rest, "kernel/random/boot_id") == 0)
        snprintf(file.text, sizeof(file.text), "%u is the number of this host", process->host);
    else
        SIM_FAIL("the simulator has no file %s", path);
    return sim_file_open(&file);
}

static ssize_t copy_text(char *to, size_t room, const char *text)
{
    size_t len = strnlen(text, room);
    memcpy(to, text, len);
    return (ssize_t)len;
}

ssize_t sim_libc_read(int fd, void *to, size_t room)
{
    return copy_text(to, room, sim_file_at(fd)->text);
}

/* All processes of a host share all namespaces. */
int sim_libc_stat(const char *path, struct stat *status)
{
    const char *rest;
    *status = (struct stat){.st_ino = 1};
    return parse_path(path, &rest) ? 0 : fail_with(ENOENT);
}

ssize_t sim_libc_readlink(const char *path, char *to, size_t room)
{
    const char *rest;
    struct sim_process *process = parse_path(path, &rest);
    if (!process || process->state != SIM_RUNNING)
        return fail_with(ENOENT);
    if (strcmp(rest, "exe") == 0)
        return copy_text(to, room, "/sim");
    const struct sim_file *file = find_file(process, strtol(rest + strlen("fd/"), NULL, 10));
    return file ? copy_text(to, room, *file->text ? file->text : "anon_inode") : fail_with(ENOENT);
}

/* The library's test of whether a byte is readable. */
long sim_libc_syscall(long number, ...)
{
    SIM_CHECK(number == SYS_process_vm_readv, "the simulator has no system call %ld", number);
    return 1;
}

/* The user's settings must not change what a seed does. */
char *sim_libc_getenv(const char *name)
{
    (void)name;
    return NULL;
}
