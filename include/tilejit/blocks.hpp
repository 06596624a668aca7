// Building blocks for kernels, in `tilejit::blocks`. They are headers alone, written in the public kernel language.
#pragma once
#include <tilejit/blocks/online_softmax.hpp>
#include <tilejit/blocks/partial_attention.hpp>
#include <tilejit/blocks/split_attention.hpp>
#include <tilejit/blocks/stream_k.hpp>
