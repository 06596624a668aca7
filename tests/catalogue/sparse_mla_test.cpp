#include "catalogue/sparse_mla.hpp"

#include "catalogue/checks.hpp"
#include "catalogue/sparse_mla_backward.hpp"
#include "catalogue/sparse_mla_by_roles.hpp"

namespace tilejit::test {
namespace {
namespace sparse_mla_checks {

using namespace checks;

using sparse_mla::key_size, sparse_mla::value_size;

constexpr int queries = 3, keys = 90;
constexpr float scale = 0.125;

/// Inputs, and the results of both passes. Some indices repeat, and some are outside the cache: all of the second
/// query's first tile, and all of the third query's.
struct Problem {
  int heads, chosen;
  Numbers q = reals(queries * heads * key_size, 1), kv = reals(keys * key_size, 2);
  Numbers d_out = reals(queries * heads * value_size, 3), indices = integers(queries * chosen, -3, keys + 3, 4);
  Numbers out = Numbers(d_out.size()), log_sum_exp = Numbers(queries * heads);
  Numbers dq = Numbers(q.size()), dkv = Numbers(kv.size());

  Problem(int heads, int chosen) : heads(heads), chosen(chosen) {
    std::fill_n(&indices[chosen], 64, keys);
    std::fill_n(&indices[2 * chosen], chosen, -1);
    for (int row = 0; row < queries * heads; ++row) attend(row);
  }

  static double dot(const double* a, const double* b, int size) {
    double sum = 0;
    for (int d = 0; d < size; ++d) sum += a[d] * b[d];
    return sum;
  }

  static void add(double* to, double factor, const double* from, int size) {
    for (int d = 0; d < size; ++d) to[d] += factor * from[d];
  }

  void attend(int row) {
    const double *query = &q[row * key_size], *gradient = &d_out[row * value_size];
    std::vector<std::pair<int, double>> weights;  // with the offsets of their keys
    double total = 0;
    for (int n = 0; n < chosen; ++n) {
      const int key = static_cast<int>(indices[row / heads * chosen + n]);
      if (key < 0 || key >= keys) continue;
      total += weights.emplace_back(key * key_size, std::exp(scale * dot(query, &kv[key * key_size], key_size))).second;
    }
    log_sum_exp[row] = std::log(total);
    for (const auto& [at, weight] : weights) add(&out[row * value_size], weight / total, &kv[at], value_size);
    const double delta = dot(&out[row * value_size], gradient, value_size);
    for (const auto& [at, weight] : weights) {
      const double ds = scale * weight / total * (dot(gradient, &kv[at], value_size) - delta);
      add(&dq[row * key_size], ds, &kv[at], key_size);
      add(&dkv[at], ds, query, key_size);
      add(&dkv[at], weight / total, gradient, value_size);
    }
  }
};

bool is_ampere(const Device& device) { return device.name() == "sim:sm_80"; }

template <class Kernel, class... Tiling>
void check_forward(const Device& device, int heads, int chosen, Kernel kernel, Tiling... tiling) {
  const Problem problem(heads, chosen);
  const Array out = unwritten(device, {queries, heads, value_size}, DType::bf16);
  const Array log_sum_exp = unwritten(device, {queries, heads}, DType::f32);
  Jit("sparse_mla", kernel)(heads, chosen, scale, tiling...)(
      device.upload(problem.q, {queries, heads, key_size}, DType::bf16),
      device.upload(problem.kv, {keys, key_size}, DType::bf16),
      device.upload(problem.indices, {queries, chosen}, DType::i32), out, log_sum_exp);
  CHECK(mismatches(out, problem.out, 4e-3) == "none");
  CHECK(mismatches(log_sum_exp, problem.log_sum_exp, 1e-4) == "none");
}

TEST_CASE("sparse MLA, with two tiles of heads") { check_forward(each_device(), 72, 140, sparse_mla::kernel, 64, 2); }

TEST_CASE("sparse MLA by roles, in turns") {
  if (const Device device = each_device(); !is_ampere(device))
    check_forward(device, 16, 260, sparse_mla_by_roles::kernel, 64, 3, true);
}

TEST_CASE("sparse MLA by roles, without turns") {
  if (const Device device = each_device(); !is_ampere(device))
    check_forward(device, 72, 70, sparse_mla_by_roles::kernel, 64, 2, false);
}

TEST_CASE("sparse MLA's backward pass") {
  const Device device = each_device();
  const int heads = 24, chosen = 70;
  const Problem problem(heads, chosen);
  const Dims inputs{queries, heads, key_size}, outputs{queries, heads, value_size};
  const Array dq = unwritten(device, inputs, DType::bf16), dkv = unwritten(device, {keys, key_size}, DType::bf16);
  const int tile_keys = is_ampere(device) ? 16 : 64;  // for its smaller shared memory
  Jit("sparse_mla_backward", sparse_mla_backward::kernel)(heads, chosen, scale, tile_keys, 128, 1)(
      device.upload(problem.q, inputs, DType::bf16), device.upload(problem.kv, {keys, key_size}, DType::bf16),
      device.upload(problem.indices, {queries, chosen}, DType::i32), device.upload(problem.out, outputs, DType::bf16),
      device.upload(problem.log_sum_exp, {queries, heads}, DType::f32),
      device.upload(problem.d_out, outputs, DType::bf16), dq, dkv);
  CHECK(mismatches(dq, problem.dq, 1e-2) == "none");
  CHECK(mismatches(dkv, problem.dkv, 1e-2) == "none");
}

}  // namespace sparse_mla_checks
}  // namespace
}  // namespace tilejit::test
