#include "catalogue/pointer_gemm.hpp"

#include <cstdint>

#include "catalogue/checks.hpp"

namespace {
namespace pointer_gemm_checks {

using namespace tilejit;
using namespace tilejit::test::checks;

TEST_CASE("a GEMM over a table of pointers multiplies each group") {
  const Device device = each_device();
  const int N = 72, K = 104, most_rows = 80;
  const std::vector<int> group_rows{70, 0, 5, 64};

  std::vector<Array> matrices;
  std::vector<std::int64_t> table;
  std::vector<Numbers> wanted;
  for (const int rows : group_rows) {
    const Numbers a = integers(most_rows * K, -2, 2, rows), b = integers(K * N, -2, 2, rows + 100);
    Numbers c(std::size_t{most_rows} * N, 112);  // The rows past the group's end must stay.
    for (const Array& matrix : {device.upload(a, {most_rows, K}, DType::f16), device.upload(b, {K, N}, DType::f16),
                                device.upload(c, {most_rows, N}, DType::f16)}) {
      matrices.push_back(matrix);
      table.push_back(reinterpret_cast<std::int64_t>(matrix.data()));
    }
    table.push_back(rows);
    for (int n = 0; n < rows * N; ++n) {
      c[n] = 0;
      for (int k = 0; k < K; ++k) c[n] += a[n / N * K + k] * b[k * N + n % N];
    }
    wanted.push_back(c);
  }

  const Array addresses = device.upload(table, {group_rows.size(), 4}, DType::i64);
  Jit("pointer_gemm", pointer_gemm::kernel)(N, K, 64, 64, 32, 3, 128)(addresses, most_rows);
  for (std::size_t group = 0; group < wanted.size(); ++group)
    CHECK(mismatches(matrices[3 * group + 2], wanted[group]) == "none");
}

}  // namespace pointer_gemm_checks
}  // namespace
