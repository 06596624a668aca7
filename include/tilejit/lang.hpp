// The kernel language. A kernel is a C++ function that uses these names; running it under a `Jit` records a program.
#pragma once
#include <tilejit/lang/buffer.hpp>
#include <tilejit/lang/collectives.hpp>
#include <tilejit/lang/control.hpp>
#include <tilejit/lang/escape.hpp>
#include <tilejit/lang/expr.hpp>
#include <tilejit/lang/math.hpp>
#include <tilejit/lang/random.hpp>
#include <tilejit/lang/roles.hpp>
#include <tilejit/lang/tile_ops.hpp>
#include <tilejit/lang/views.hpp>
