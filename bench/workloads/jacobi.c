#include "workloads/jacobi.h"

#include "harness/worker.h"
#include "workloads/buffers.h"
#include "workloads/cuda.h"

#include <stdlib.h>
#include <string.h>

/* `sweep` below, with a thread for each cell. */
static const char sweep_ptx[] =
    ".version 7.0\n.target sm_52\n.address_size 64\n"
    ".visible .entry sweep(.param .u64 from, .param .u64 to, .param .u32 width,\n"
    "                      .param .u32 cells) {\n"
    "  .reg .u32 cell, w, n, x, t; .reg .u64 source, target, at, row, p;\n"
    "  .reg .f32 up, down, left, right; .reg .pred skip;\n"
    "  ld.param.u64 source, [from]; ld.param.u64 target, [to];\n"
    "  ld.param.u32 w, [width]; ld.param.u32 n, [cells];\n"
    "  mov.u32 cell, %ctaid.x; mov.u32 t, %ntid.x; mov.u32 x, %tid.x;\n"
    "  mad.lo.u32 cell, cell, t, x;\n"
    "  rem.u32 x, cell, w; sub.u32 t, w, 1;\n"
    "  setp.ge.u32 skip, cell, n; setp.eq.or.u32 skip, x, 0, skip;\n"
    "  setp.eq.or.u32 skip, x, t, skip;\n"
    "  @skip ret;\n"
    "  add.u32 cell, cell, w; mul.wide.u32 at, cell, 4; mul.wide.u32 row, w, 4;\n"
    "  add.u64 source, source, at; add.u64 target, target, at;\n"
    "  sub.u64 p, source, row; ld.f32 up, [p];\n"
    "  add.u64 p, source, row; ld.f32 down, [p];\n"
    "  ld.f32 left, [source+-4]; ld.f32 right, [source+4];\n"
    "  add.rn.f32 up, up, down; add.rn.f32 left, left, right; add.rn.f32 up, up, left;\n"
    "  mul.rn.f32 up, up, 0f3E800000;\n"
    "  st.f32 [target], up;\n"
    "  ret;\n"
    "}\n";

static void sweep(const float *restrict from, float *restrict to, size_t width, size_t rows)
{
    for (size_t row = 1; row <= rows; row++)
        for (size_t i = row * width + 1; i < (row + 1) * width - 1; i++)
            to[i] = ((from[i - width] + from[i + width]) + (from[i - 1] + from[i + 1])) * 0.25F;
}

static size_t rows_of(uint32_t rank)
{
    return rank < self.gpu_ranks ? JACOBI_ROWS : 1;
}

/* The row of the whole grid that stands just above this rank's own. */
static size_t first_row(void)
{
    return leads_pair() ? 0 : rows_of(partner());
}

static float *whole_grid_after(const struct task *task, uint64_t sweeps)
{
    size_t width = task->size / sizeof(float), rows = rows_of(self.rank) + rows_of(partner());
    float *grids[] = {allocate(rows + GHOST_ROWS, task->size),
                      allocate(rows + GHOST_ROWS, task->size)};
    /* Arbitrary start values, scattered by a multiplicative hash. */
    for (size_t i = 0; i < (rows + GHOST_ROWS) * width; i++)
        grids[0][i] = grids[1][i] = (float)(i * 2654435761U % 1009 + 1);
    for (uint64_t iteration = 0; iteration < sweeps; iteration++)
        sweep(grids[iteration % 2], grids[!(iteration % 2)], width, rows);
    free(grids[!(sweeps % 2)]);
    return grids[sweeps % 2];
}

void jacobi_begin(const struct task *task)
{
    if (!task->verify)
        return;
    char *grid = (char *)whole_grid_after(task, 0), *own = grid + first_row() * task->size;
    buffers_copy(buffers.out, own, (rows_of(self.rank) + GHOST_ROWS) * task->size);
    buffers_copy(buffers.in, own, (rows_of(self.rank) + GHOST_ROWS) * task->size);
    free(grid);
}

void jacobi_check(const struct task *task)
{
    if (!task->verify)
        return;
    size_t len = (rows_of(self.rank) + GHOST_ROWS) * task->size;
    char *expected = (char *)whole_grid_after(task, task->count), *own = allocate(1, len);
    buffers_copy(own, task->count % 2 ? buffers.in : buffers.out, len);
    if (memcmp(own, expected + first_row() * task->size, len) != 0)
        fatal("the grid differs from the one that a single rank computes");
    for (uint64_t iteration = 0; iteration < task->count; iteration++)
        count_verified();
    free(expected);
    free(own);
}

struct halo jacobi_sweep(const struct task *task, uint64_t iteration)
{
    char *from = iteration % 2 ? buffers.in : buffers.out,
         *to = iteration % 2 ? buffers.out : buffers.in;
    size_t rows = rows_of(self.rank), row = task->size;
    uint32_t width = (uint32_t)(row / sizeof(float)), cells = (uint32_t)rows * width;
    if (buffers.on_gpu)
        cuda_launch(sweep_ptx, "sweep", cells, (void *[]){&from, &to, &width, &cells});
    else
        sweep((float *)from, (float *)to, width, rows);
    return leads_pair() ? (struct halo){to + rows * row, to + (rows + 1) * row}
                        : (struct halo){to + row, to};
}
