/* fabctx for C++17, header-only; C++20 adds co_await. See docs/cxx.md. */
#ifndef FABCTX_HPP
#define FABCTX_HPP

#include <fabctx.h>
#include <fabctx/request.hpp>

/* The rest reports errors by throwing. */
#ifdef __cpp_exceptions
#include <fabctx/endpoint.hpp>
#include <fabctx/memory.hpp>
#include <fabctx/queue.hpp>
#ifdef __cpp_impl_coroutine
#include <fabctx/coroutine.hpp>
#endif
#endif

#endif
