// The fixed functions of generated code. Those that wrap one instruction in many forms are built by `Prelude`.
#include "compiler/codegen/helpers.hpp"

#include <algorithm>
#include <array>

#include "base/error.hpp"

namespace tilejit::codegen {
namespace {

struct Helper {
  std::string_view name;
  std::string_view source;
  Features needs;  ///< Of two entries with one name, the first that the target can run is taken.
};

constexpr Features has_fp8{Feature::fp8_conversion};

constexpr auto helpers = std::to_array<Helper>({
    {"shared_memory", R"(extern __shared__ __align__(1024) u8 shared_memory[];)"},
    {"TensorMap", R"(struct alignas(64) TensorMap { u64 opaque[16]; };)"},

    // Register arrays.
    {"get", R"(// Elements narrower than 32 bits are packed into words, the first in the low bits.
template <class T> DEVICE T get(const u32* words, u32 i) {
  constexpr u32 bits = 8 * sizeof(T), mask = (1u << bits) - 1;
  return T(words[i / (32 / bits)] >> i * bits % 32 & mask);
})"},
    {"set", R"(template <class T> DEVICE void set(u32* words, u32 i, T value) {
  constexpr u32 bits = 8 * sizeof(T), mask = (1u << bits) - 1;
  u32& word = words[i / (32 / bits)];
  word = (word & ~(mask << i * bits % 32)) | (u32(value) & mask) << i * bits % 32;
})"},
    // Older ptxas serializes the wgmmas of an accumulator that may be undefined (C7515).
    {"zero_before_cuda_13", R"(template <class T, int count> DEVICE void zero_before_cuda_13(T (&sums)[count]) {
#if __CUDACC_VER_MAJOR__ < 13
  #pragma unroll
  for (int i = 0; i < count; ++i) sums[i] = 0;
#endif
})"},
    // A kernel whose wgmmas ptxas serializes is compiled again with these two macros.
    {"forget", R"(template <class T, int count> DEVICE void forget(T (&sums)[count]) {
#ifdef TJ_FORGET_OLD_SUMS
  #pragma unroll
  for (int i = 0; i < count; ++i) {
    u32 undefined;
    asm volatile("" : "=r"(undefined));
    ::memcpy(sums + i, &undefined, 4);
  }
#endif
})"},
    {"zero", R"(DEVICE f32 zero() {
#ifdef TJ_HIDE_ZEROS
  return ::__uint_as_float(::gridDim.z - 1);
#else
  return 0;
#endif
})"},
    {"move", R"(template <int count, class T> DEVICE void move(T* target, const T* source) {
  #pragma unroll
  for (int i = 0; i < count; ++i) target[i] = source[i];
})"},
    {"round_to_f16", R"(template <int count> DEVICE void round_to_f16(u32* target, const f32* source) {
  #pragma unroll
  for (int i = 0; i < count; i += 2) target[i / 2] = tj::pack_f16(source[i], source[i + 1]);
})"},
    {"round_to_bf16", R"(template <int count> DEVICE void round_to_bf16(u32* target, const f32* source) {
  #pragma unroll
  for (int i = 0; i < count; i += 2) target[i / 2] = tj::pack_bf16(source[i], source[i + 1]);
})"},
    {"elect", R"(DEVICE bool elect() {
  u32 elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }" : "=r"(elected));
  return elected;
})"},
    {"mask", R"(DEVICE u32 mask(u32 word, u32 kept) {
  asm("and.b32 %0, %0, %1;" : "+r"(word) : "r"(kept));
  return word;
})"},
    {"mask_and_set", R"(DEVICE u32 mask_and_set(u32 word, u32 kept, u32 ones) {
  asm("lop3.b32 %0, %0, %1, %2, 0xea;" : "+r"(word) : "r"(kept), "r"(ones));
  return word;
})"},
    {"in_pairs",
     R"(template <int count, auto operation, class... Word> DEVICE void in_pairs(u32* target, const Word*... operands) {
  #pragma unroll
  for (int i = 0; i < count / 2; ++i) target[i] = operation(operands[i]...);
})"},
    {"add_f16x2", R"(DEVICE u32 add_f16x2(u32 a, u32 b) {
  asm("add.rn.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
})"},
    {"subtract_f16x2", R"(DEVICE u32 subtract_f16x2(u32 a, u32 b) {
  asm("sub.rn.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
})"},
    {"multiply_f16x2", R"(DEVICE u32 multiply_f16x2(u32 a, u32 b) {
  asm("mul.rn.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
})"},
    // sm_80 has only the fused form.
    {"fma_bf16x2", R"(DEVICE u32 fma_bf16x2(u32 a, u32 b, u32 c) {
  asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  return a;
})"},
    {"add_bf16x2", R"(DEVICE u32 add_bf16x2(u32 a, u32 b) { return tj::fma_bf16x2(a, 0x3f803f80u /* 1 */, b); })"},
    {"subtract_bf16x2",
     R"(DEVICE u32 subtract_bf16x2(u32 a, u32 b) { return tj::fma_bf16x2(b, 0xbf80bf80u /* -1 */, a); })"},
    {"multiply_bf16x2",
     R"(DEVICE u32 multiply_bf16x2(u32 a, u32 b) { return tj::fma_bf16x2(a, b, 0x80008000u /* -0 */); })"},
    {"round_to_e4m3", R"(template <int count> DEVICE void round_to_e4m3(u32* target, const f32* source) {
  #pragma unroll
  for (int i = 0; i < count; i += 2) {
    u16 pair;
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(source[i + 1]), "f"(source[i]));
    target[i / 4] = i % 4 == 0 ? pair : target[i / 4] | u32(pair) << 16;
  }
})",
     has_fp8},
    {"round_to_e5m2", R"(template <int count> DEVICE void round_to_e5m2(u32* target, const f32* source) {
  #pragma unroll
  for (int i = 0; i < count; i += 2) {
    u16 pair;
    asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(source[i + 1]), "f"(source[i]));
    target[i / 4] = i % 4 == 0 ? pair : target[i / 4] | u32(pair) << 16;
  }
})",
     has_fp8},
    {"e4m3_to_f16", R"(template <int count> DEVICE void e4m3_to_f16(u32* target, const u32* source) {
  #pragma unroll
  for (int i = 0; i < count; i += 2) asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(target[i / 2]) : "h"(u16(source[i / 4] >> i % 4 * 8)));
})",
     has_fp8},
    {"e4m3_to_f32", R"(template <int count> DEVICE void e4m3_to_f32(f32* target, const u32* source) {
  u32 pairs[count / 2];
  tj::e4m3_to_f16<count>(pairs, source);
  #pragma unroll
  for (int i = 0; i < count; ++i) target[i] = tj::from_f16(pairs[i / 2] >> i % 2 * 16);
})"},
    {"e4m3_to_bf16", R"(template <int count> DEVICE void e4m3_to_bf16(u32* target, const u32* source) {
  f32 wide[count];
  tj::e4m3_to_f32<count>(wide, source);
  tj::round_to_bf16<count>(target, wide);
})"},
    {"pin", R"(// Emits nothing, but keeps the compiler from moving uses of these registers across it.
template <int count> DEVICE void pin(f32 (&registers)[count]) {
  #pragma unroll
  for (int i = 0; i < count; ++i) asm volatile("" : "+f"(registers[i]) :: "memory");
}
template <class Word, int count> DEVICE void pin(Word (&registers)[count]) {
  #pragma unroll
  for (int i = 0; i < count; ++i) asm volatile("" : "+r"(registers[i]) :: "memory");
})"},

    // Integer arithmetic, where C++ would leave some operands undefined.
    {"unsigned_of", R"(DEVICE u32 unsigned_of(i32 x) { return x; }
DEVICE u64 unsigned_of(i64 x) { return x; })"},
    {"add", R"(template <class T> DEVICE T add(T a, T b) { return tj::unsigned_of(a) + b; })"},
    {"subtract", R"(template <class T> DEVICE T subtract(T a, T b) { return tj::unsigned_of(a) - b; })"},
    {"multiply", R"(template <class T> DEVICE T multiply(T a, T b) { return tj::unsigned_of(a) * b; })"},
    {"negate", R"(template <class T> DEVICE T negate(T x) { return -tj::unsigned_of(x); })"},
    {"abs", R"(template <class T> DEVICE T abs(T x) { return x < 0 ? tj::negate(x) : x; })"},
    {"divide", R"(template <class T> DEVICE T divide(T a, T b) {
  if (b == 0) return T(-1);
  return T(-1) < T(1) && b == T(-1) ? T(0 - u64(a)) : a / b;
})"},
    {"remainder",
     R"(template <class T> DEVICE T remainder(T a, T b) { return T(u64(a) - u64(tj::divide(a, b)) * b); })"},
    {"rounds_up",
     R"(template <class T> DEVICE bool rounds_up(T a, T b) { return tj::remainder(a, b) != 0 && (a < 0) != (b < 0); })"},
    {"floor_div",
     R"(template <class T> DEVICE T floor_div(T a, T b) { return tj::divide(a, b) - tj::rounds_up(a, b); })"},
    {"floor_mod",
     R"(template <class T> DEVICE T floor_mod(T a, T b) { return tj::remainder(a, b) + (tj::rounds_up(a, b) ? b : 0); })"},
    {"shift_left", R"(template <class T> DEVICE T shift_left(T x, T count) {
  return u64(count) < 8 * sizeof(T) ? T(u64(x) << count) : 0;
})"},
    {"shift_right", R"(template <class T> DEVICE T shift_right(T x, T count) {
  return u64(count) < 8 * sizeof(T) ? x >> count : x >> (8 * sizeof(T) - 1) >> 1;
})"},
    {"min", R"(template <class T> DEVICE T min(T a, T b) { return b < a ? b : a; })"},
    {"max", R"(template <class T> DEVICE T max(T a, T b) { return a < b ? b : a; })"},

    // Float arithmetic.
    {"min_f64_nan", R"(DEVICE f64 min_f64_nan(f64 a, f64 b) { return a != a || b != b ? a + b : ::fmin(a, b); })"},
    {"max_f64_nan", R"(DEVICE f64 max_f64_nan(f64 a, f64 b) { return a != a || b != b ? a + b : ::fmax(a, b); })"},
    {"exp2", R"(DEVICE f32 exp2(f32 x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
})"},
    {"fast_exp", R"(DEVICE f32 fast_exp(f32 x) { return tj::exp2(x * __uint_as_float(0x3fb8aa3bu /* log2(e) */)); })"},

    // Widening to f32, which is exact.
    {"from_bf16", R"(DEVICE f32 from_bf16(bf16 x) { return __uint_as_float(u32(x) << 16); })"},
    {"from_f16", R"(DEVICE f32 from_f16(f16 x) {
  f32 result;
  asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(x));
  return result;
})"},
    {"from_e2m1",
     R"(DEVICE f32 from_e2m1(u8 x) { return __fmul_rn(__uint_as_float((x & 8u) << 28 | (x & 7u) << 22), 0x1p126f); })"},
    {"from_e8m0",
     R"(DEVICE f32 from_e8m0(u8 x) { return __uint_as_float(u32(x) << 23 | (x == 0 || x == 255) << 22); })"},
    {"from_e5m2", R"(DEVICE f32 from_e5m2(e5m2 x) { return tj::from_f16(x << 8); })"},
    {"from_e4m3", R"(DEVICE f32 from_e4m3(e4m3 x) {
  u32 pair;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"(u16(x)));
  return tj::from_f16(pair);
})",
     has_fp8},
    {"from_e4m3", R"(DEVICE f32 from_e4m3(e4m3 x) {
  const u32 magnitude = x & 0x7f;
  return tj::from_f16(magnitude == 0x7f ? 0x7fff : (x & 0x80) << 8 | magnitude << 7) * 256;
})"},

    // Narrowing from f32. A single value goes through the paired conversion too.
    {"pack_f16", R"(DEVICE u32 pack_f16(f32 low, f32 high) {
  u32 pair;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
})"},
    {"pack_bf16", R"(DEVICE u32 pack_bf16(f32 low, f32 high) {
  u32 pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
})"},
    {"to_f16", R"(DEVICE f16 to_f16(f32 x) { return tj::pack_f16(x, 0); })"},
    {"to_bf16", R"(DEVICE bf16 to_bf16(f32 x) { return tj::pack_bf16(x, 0); })"},
    {"to_e4m3", R"(DEVICE e4m3 to_e4m3(f32 x) {
  u16 pair;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %1;" : "=h"(pair) : "f"(x));
  return pair;
})",
     has_fp8},
    {"to_e5m2", R"(DEVICE e5m2 to_e5m2(f32 x) {
  u16 pair;
  asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %1;" : "=h"(pair) : "f"(x));
  return pair;
})",
     has_fp8},
    {"to_e4m3", R"(DEVICE e4m3 to_e4m3(f32 x) { return tj::to_fp8<3, 7, 448>(x); })"},
    {"to_e5m2", R"(DEVICE e5m2 to_e5m2(f32 x) { return tj::to_fp8<2, 15, 57344>(x); })"},
    {"to_e2m1", R"(DEVICE u8 to_e2m1(f32 x) {
  if (x != x) return 7;
  const f32 size = ::fabsf(x);
  const u32 code = (size > 0.25f) + (size >= 0.75f) + (size > 1.25f) + (size >= 1.75f) + (size > 2.5f) + (size >= 3.5f) + (size > 5);
  return (__float_as_uint(x) >> 28 & 8) | code;
})"},
    {"to_e8m0", R"(DEVICE u8 to_e8m0(f32 x) {
  const u32 size = __float_as_uint(x) & 0x7fffffff;
  return x != x ? 255 : size < 0x600000 ? 0 : tj::min((size + 0x400000) >> 23, 254u);
})"},
    {"to_fp8", R"(template <int fraction_bits, int bias, int largest> DEVICE u8 to_fp8(f32 x) {
  if (x != x) return 0x7f;
  const f32 magnitude = ::fminf(::fabsf(x), largest);
  constexpr int dropped = 23 - fraction_bits;
  const u32 bits = __float_as_uint(magnitude) - ((127u - bias) << 23);
  const u32 normal = (bits + (1 << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped;
  const u32 subnormal = __float2uint_rn(magnitude * (1 << (bias - 1 + fraction_bits)));
  return (__float_as_uint(x) >> 24 & 0x80) | (i32(bits) < 1 << 23 ? subnormal : normal);
})"},
    {"round_to_odd",
     R"(// Marks an inexact result in its last bit, so that rounding it again gives what one rounding would.
template <class T> DEVICE f32 odd_if_inexact(f32 cut, T x) { return __uint_as_float(__float_as_uint(cut) | (T(cut) != x)); }
DEVICE f32 round_to_odd(f64 x) { return odd_if_inexact(__double2float_rz(x), x); }
DEVICE f32 round_to_odd(i32 x) { return odd_if_inexact(__int2float_rz(x), x); }
DEVICE f32 round_to_odd(u32 x) { return odd_if_inexact(__uint2float_rz(x), x); }
DEVICE f32 round_to_odd(i64 x) { return odd_if_inexact(__ll2float_rz(x), x); }
DEVICE f32 round_to_odd(u64 x) { return odd_if_inexact(__ull2float_rz(x), x); })"},
    {"zero_if_nan", R"(template <class T> DEVICE T zero_if_nan(T x) { return x != x ? 0 : x; })"},
    {"saturate", R"(template <class T, int bits> DEVICE T saturate(i32 x) {
  constexpr i32 count = 1 << bits, lowest = T(-1) < T(1) ? -count / 2 : 0;
  return tj::min(tj::max(x, lowest), lowest + count - 1);
})"},
});

}  // namespace

std::string_view helper_source(std::string_view name, Features features) {
  const auto* const found = std::ranges::find_if(
      helpers, [&](const Helper& helper) { return helper.name == name && features.contains(helper.needs); });
  if (found == helpers.end()) internal_error(fmt::format("there is no helper tj::{}", name));
  return found->source;
}

}  // namespace tilejit::codegen
