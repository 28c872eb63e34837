/*
 * This is the C++ interface of fabctx. It consists only of headers and needs C++17; with C++20 it
 * adds co_await. The rules of <fabctx.h> apply here too, and cxx.md in the manual is the guide.
 */
#ifndef FABCTX_HPP
#define FABCTX_HPP

#include <fabctx.h>
#include <fabctx/request.hpp>

/* These headers report errors by throwing, so -fno-exceptions leaves them out. */
#ifdef __cpp_exceptions
#include <fabctx/endpoint.hpp>
#include <fabctx/memory.hpp>
#include <fabctx/queue.hpp>
#ifdef __cpp_impl_coroutine
#include <fabctx/coroutine.hpp>
#endif
#endif

#endif
