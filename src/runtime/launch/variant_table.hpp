#pragma once
#include <algorithm>
#include <atomic>
#include <bit>
#include <memory>
#include <span>
#include <utility>

#include "runtime/artifact/variant.hpp"
#include "runtime/launch/once.hpp"

namespace tilejit::detail {

/// A value for each variant and `Where`. A function has only a few, so this is a list that grows at its head and is
/// read without a lock or an allocation.
template <class Where, class T>
class VariantTable {
 public:
  VariantTable() = default;
  VariantTable(const VariantTable&) = delete;
  VariantTable& operator=(const VariantTable&) = delete;
  ~VariantTable() {
    for (Node* node = head_; node != nullptr;) delete std::exchange(node, node->next);
  }

  /// Null until it has been made.
  const T* peek(const Where& where, std::span<const ViewClass> variant) const {
    const Node* node = search(head_.load(std::memory_order_acquire), where, variant);
    return node != nullptr ? node->value.peek() : nullptr;
  }

  Once<T>& slot(const Where& where, std::span<const ViewClass> variant) {
    for (Node* head = head_.load(std::memory_order_acquire);;) {
      if (Node* node = search(head, where, variant)) return node->value;
      std::unique_ptr<Node> fresh(new Node{where, {variant.begin(), variant.end()}, head});
      if (head_.compare_exchange_strong(head, fresh.get())) return fresh.release()->value;
    }
  }

 private:
  struct Node {
    Where where;
    Variant variant;
    Node* next;
    Once<T> value;
  };

  static Node* search(Node* node, const Where& where, std::span<const ViewClass> variant) {
    const auto same = [](const ViewClass& a, const ViewClass& b) {
      return std::bit_cast<std::uint32_t>(a) == std::bit_cast<std::uint32_t>(b);
    };
    static_assert(std::has_unique_object_representations_v<ViewClass>);
    while (node != nullptr && !(node->where == where && std::ranges::equal(node->variant, variant, same)))
      node = node->next;
    return node;
  }

  std::atomic<Node*> head_;
};

}  // namespace tilejit::detail
