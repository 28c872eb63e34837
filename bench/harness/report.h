/* The output. It owns the rows, and writes them all at the end as an aligned table, as JSON or as
 * CSV. Only the coordinator of rank 0 writes. Scripts read the keys and the text values of JSON and
 * CSV, so those stay as they were released. */
#ifndef BENCH_REPORT_H
#define BENCH_REPORT_H

#include "harness/bench.h"

#include <math.h>

/* Raised when a key goes away or changes its meaning. */
#define REPORT_FORMAT_VERSION 1

enum column_kind {
    COLUMN_TEXT,
    COLUMN_REMARK, /* long text, which the table puts straight after the row's last value */
    COLUMN_NUMBER,
    COLUMN_BYTES /* a number that the table shows as "4 KiB" */
};

struct column {
    const char *key;   /* in JSON and CSV */
    const char *title; /* in the table; NULL leaves it out there */
    enum column_kind kind;
};

struct layout {
    const struct column *columns;
    size_t count;
    const char *legend; /* under the table; may be NULL */
};

/* NULL text and NAN mean that there is no value. */
struct cell {
    const char *text;
    double number;
};

void report_begin(const struct layout *chosen);

/* Copies one cell for each column. With a fabric, the row stands under that fabric's heading in the
 * table, and gets its fields in JSON and CSV. Give a fabric for every row of a layout, or for
 * none. */
void report_row(const struct fabric_info *fabric, const struct cell *cells);

/* Lets the run go on, but makes its exit status 1. */
void report_failure(void);

/* Shows what is going on, if standard error is a terminal. */
void report_progress(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Writes the rows. `error` is what cut the run short, or NULL. Returns the exit status. */
int report_end(const char *error);

#endif
