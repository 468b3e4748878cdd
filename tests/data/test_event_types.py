import pytest

from graphrec.data.event_types import is_passed_event, is_passed_type, is_undo_type, normalize_event_type

UNDO_TYPES = [
    *(
        "remove_from_cart",
        "removeFromCart",
        "Remove From Cart",
        "remove-from-basket",
        "cart.remove",
        "removed",
    ),
    *(
        "Product Removed",
        "product_removed_from_cart",
        "Product Removed from Wishlist",
        "remove_from_wishlist",
    ),
    *("unlike", "Unliked", "un-favourite", "unsave", "like_removed", "delete_from_favorites"),
]
NEGATIVE_TYPES = [
    *(
        "dislike",
        "disliked",
        "skip",
        "skipped",
        "return",
        "returned",
        "reject",
        "rejected",
        "refund",
        "refunded",
    ),
    *("cancel", "cancelled", "canceled", "thumbs_down", "not_interested", "impression", "shown"),
    *(
        "thumbs down",
        "ThumbsDown",
        "thumb-down",
        "\U0001f44e",
        "not interested",
        "NotInterested",
        "Don't recommend",
    ),
    *("downvote", "down_voted", "vote down", "swipe left", "track_skipped", "hide", "dismissed"),
    *("Order Refunded", "Order Cancelled", "orders/cancelled", "refunds/create", "partially_refunded"),
    *("item_returned", "returns", "return_requested", "booking_cancellation"),
]
POSITIVE_TYPES = [
    *(
        "return_visit",
        "returnVisit",
        "returning_customer",
        "user_returned",
        "return_to_cart",
        "return_booking",
    ),
    *("skip_intro", "skip_ad", "view_return_policy", "free_cancellation", "remove_filter", "Coupon Removed"),
    *(
        "remove_dislike",
        "undo_skip",
        "refund_cancelled",
        "unhide",
        "download",
        "thumbs_up",
        "upvote",
        "interested",
    ),
    *("add_to_cart", "Product Added", "like", "favorite", "Order Completed", "unlock", "", None),
]


@pytest.mark.parametrize("name", UNDO_TYPES + NEGATIVE_TYPES + POSITIVE_TYPES)
def test_classification_is_invariant_to_normalization(name):
    for spelling in (name, normalize_event_type(name)):
        assert is_passed_type(spelling) == is_passed_event(spelling, 1) == (name not in POSITIVE_TYPES)
        assert is_undo_type(spelling) == (name in UNDO_TYPES)


def test_normalization_preserves_separators():
    assert [normalize_event_type(name) for name in ("Thumbs Down", "removeFromCart")] == [
        "thumbs down",
        "removefromcart",
    ]
