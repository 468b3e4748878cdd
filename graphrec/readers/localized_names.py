"""Column names of shop exports in German, French, Spanish, Italian, Portuguese, Dutch, Chinese and Japanese."""

import unicodedata

from graphrec.readers.column_names import normalize_column_name, split_words

ID_WORDS = split_words("id nr nummer no num numero code codigo codice cod ref 编号 编码 号 番号 コード")


def fold_name(name: str) -> str:
    """Return the matching key of `name` without accents, so that `Quantité` and `quantite` are equal."""
    return normalize_column_name(unicodedata.normalize("NFKD", name))


def _expand_names(nouns: str) -> list[str]:
    """Return each noun alone, and with an id word on either side, as in `Kundennummer` and `id_cliente`."""
    return [
        fold_name(name)
        for noun in split_words(nouns)
        for word in (*ID_WORDS, "")
        for name in (noun + word, word + noun)
    ]


LOCALIZED_USER_NAMES = _expand_names(
    "kunde kunden benutzer nutzer client utilisateur cliente usuario utente klant gebruiker "
    "用户 客户 会员 顧客 会員 ユーザー"
)
LOCALIZED_ITEM_NAMES = _expand_names(
    "artikel produkt produit article producto articulo prodotto articolo produto 商品 产品"
)
LOCALIZED_SESSION_NAMES = _expand_names(
    "bestell bestellung auftrags rechnungs beleg commande facture pedido factura ordine fattura bestelling 订单 注文"
)
LOCALIZED_RATING_NAMES = tuple(
    map(fold_name, split_words("bewertung valoracion valutazione avaliacao beoordeling 评分 評価"))
)
LOCALIZED_QUANTITY_NAMES = tuple(
    map(fold_name, split_words("menge anzahl quantite cantidad quantita quantidade aantal 数量"))
)
