"""Made-up files in the layouts of public exports, each with the result that a load must give."""

import json
from dataclasses import dataclass, field, replace

import polars as pl

from graphrec.readers.ingest_sources import read_ingest_sources
from graphrec.readers.options import SourceOptions


@dataclass(frozen=True)
class ExportLayout:
    file_name: str
    content: str
    # (user, item, UTC time to the minute, passed). Guests are numbered in order of appearance.
    events: list[tuple] = field(default_factory=list)
    titles: dict[str, str] = field(default_factory=dict)
    items_by_attribute: dict[str, set[str]] = field(default_factory=dict)  # value -> items, of any kind
    item_column: str | None = None  # set if two columns fit, so that the load must ask for it


def format_json_lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def create_mixpanel_event(name, distinct_id, minute, **properties):
    time = 1741078800 + 60 * minute
    common = {"time": time, "distinct_id": distinct_id, "$insert_id": f"ins-{minute}", "$browser": "Firefox"}
    return {
        "event": name,
        "properties": {**common, "mp_processing_time_ms": (time + 90) * 1000, **properties},
    }


def create_amplitude_event(event_type, user_id, device_id, minute, **properties):
    return {
        "server_received_time": "2025-03-04 11:00:00.000000",
        "app": 4100,
        "user_id": user_id,
        "uuid": f"0b6f-{minute}",
        "event_time": f"2025-03-04 09:{minute:02}:00.000000",
        "amplitude_id": 7000 + len(device_id),
        "device_id": device_id,
        "event_id": minute,
        "session_id": -1,
        "event_type": event_type,
        "user_creation_time": "2024-01-01 00:00:00.000000",
        "event_properties": properties,
        "user_properties": {},
    }


def create_woocommerce_order(order_id, customer_id, day, *product_ids):
    lines = [
        {
            "id": order_id * 10 + index,
            "name": f"Product {product_id}",
            "product_id": product_id,
            "variation_id": 0,
            "quantity": 1,
            "total": "9.00",
            "taxes": [{"id": 75, "total": "0.45"}],
            "meta_data": [],
            "sku": "",
        }
        for index, product_id in enumerate(product_ids)
    ]
    return {
        "id": order_id,
        "parent_id": 0,
        "number": str(order_id),
        "status": "completed",
        "date_created": f"2025-03-{day:02}T10:00:00",
        "date_created_gmt": f"2025-03-{day:02}T09:00:00",
        "date_modified": "2025-04-01T10:00:00",
        "customer_id": customer_id,
        "billing": {"first_name": "Pat", "email": f"pat{order_id}@example.com"},
        "meta_data": [{"id": 1, "key": "_source", "value": "web"}],
        "line_items": lines,
        "tax_lines": [{"id": 318, "rate_code": "VAT", "rate_id": 75}],
        "refunds": [],
    }


def create_playlist(playlist_id, *track_numbers):
    tracks = [
        {
            "pos": index,
            "artist_name": "The Testers",
            "track_uri": f"spotify:track:{number}",
            "artist_uri": "spotify:artist:1",
            "track_name": f"Song {number}",
            "album_uri": "spotify:album:1",
            "duration_ms": 180_000,
            "album_name": "First",
        }
        for index, number in enumerate(track_numbers)
    ]
    playlist = {"name": "road trip", "collaborative": "false", "pid": playlist_id, "modified_at": 1493424000}
    return {**playlist, "num_tracks": len(tracks), "num_followers": 1, "tracks": tracks}


EXPORT_LAYOUTS = {
    "OTTO sessions": ExportLayout(
        "train.jsonl",
        format_json_lines(
            {
                "session": 0,
                "events": [
                    {"aid": 15, "ts": 1741078800000, "type": "clicks"},
                    {"aid": 16, "ts": 1741078860000, "type": "carts"},
                ],
            },
            {"session": 1, "events": [{"aid": 15, "ts": 1741078920000, "type": "orders"}]},
        ),
        events=[
            ("guest 1", "15", "2025-03-04 09:00", False),
            ("guest 1", "16", "2025-03-04 09:01", False),
            ("guest 2", "15", "2025-03-04 09:02", False),
        ],
    ),
    "Spotify playlists": ExportLayout(
        "mpd.slice.json",
        json.dumps(
            {"info": {"slice": "0-1"}, "playlists": [create_playlist(0, 1, 2), create_playlist(1, 2)]},
            indent=2,
        ),
        events=[
            ("guest 1", "spotify:track:1", "2017-04-29 00:00", False),
            ("guest 1", "spotify:track:2", "2017-04-29 00:00", False),
            ("guest 2", "spotify:track:2", "2017-04-29 00:00", False),
        ],
    ),
    "Mixpanel events": ExportLayout(
        "mixpanel.jsonl",
        format_json_lines(
            create_mixpanel_event("Sign Up", "u1", 0),
            create_mixpanel_event("Product Viewed", "u1", 1, product_id="P1"),
            create_mixpanel_event("Product Removed", "u2", 2, product_id="P2"),
        ),
        events=[("u1", "P1", "2025-03-04 09:01", False), ("u2", "P2", "2025-03-04 09:02", True)],
    ),
    "Amplitude events": ExportLayout(
        "amplitude.json",
        format_json_lines(
            create_amplitude_event("session_start", "u1", "d1", 0),
            create_amplitude_event("Product Viewed", "u1", "d1", 1, product_id="P1"),
            create_amplitude_event("Product Viewed", None, "d22", 2, product_id="P2"),
            create_amplitude_event("Product Viewed", None, "d333", 3, product_id="P1"),
        ),
        events=[
            ("u1", "P1", "2025-03-04 09:01", False),
            ("guest 1", "P2", "2025-03-04 09:02", False),
            ("guest 2", "P1", "2025-03-04 09:03", False),
        ],
    ),
    "WooCommerce REST orders": ExportLayout(
        "orders.json",
        json.dumps(
            [
                create_woocommerce_order(727, 26, 3, 93, 22),
                create_woocommerce_order(728, 0, 4, 93),
                create_woocommerce_order(729, 0, 5, 22),
            ]
        ),
        events=[
            ("26", "93", "2025-03-03 09:00", False),
            ("26", "22", "2025-03-03 09:00", False),
            ("guest 1", "93", "2025-03-04 09:00", False),
            ("guest 2", "22", "2025-03-05 09:00", False),
        ],
    ),
    "Etsy sold order items": ExportLayout(
        "EtsySoldOrderItems.csv",
        "Sale Date,Item Name,Buyer,Quantity,Price,Coupon Code,Discount Amount,Order Shipping,Item Total,Currency,"
        "Transaction ID,Listing ID,Date Paid,Date Shipped,Ship Name,Order ID,Variations,Order Type,SKU\n"
        '03/14/25,"Mug, blue",Ann Lee (annlee),2,5.00,,0.00,4.50,10.00,USD,4001,9001,'
        "03/14/25,03/15/25,Ann Lee,301,,online,\n"
        "03/14/25,Coaster,Ann Lee (annlee),1,3.00,,0.00,0,3.00,USD,4002,9002,03/14/25,03/15/25,Ann Lee,301,,online,C1\n"
        "03/16/25,Coaster,Bo Ray (boray),1,3.00,,0.00,4.50,3.00,USD,4003,9002,03/16/25,,Bo Ray,302,,online,C1\n",
        events=[
            ("Ann Lee (annlee)", "9001", "2025-03-14 00:00", False),
            ("Ann Lee (annlee)", "9002", "2025-03-14 00:00", False),
            ("Bo Ray (boray)", "9002", "2025-03-16 00:00", False),
        ],
        item_column="Listing ID",
    ),
    "Square item details": ExportLayout(
        "items.csv",
        "Date,Time,Time Zone,Category,Item,Qty,Price Point Name,SKU,Modifiers Applied,Gross Sales,Net Sales,"
        "Transaction ID,Payment ID,Device Name,Event Type,Location,Customer ID,Customer Name,Unit,Count\n"
        "2025-03-03,08:12:44,UTC,Coffee,Latte,2,Large,,Oat,$9.00,$9.00,T1,P1,Till,Payment,Main St,C1,Jo Lin,ea,2\n"
        "2025-03-03,09:01:10,UTC,Bakery,Bun,1,Regular,,,$3.50,$3.50,T2,P2,Till,Payment,Main St,,,ea,1\n"
        "2025-03-03,09:01:10,UTC,Coffee,Latte,1,Large,,,$4.50,$4.50,T2,P2,Till,Payment,Main St,,,ea,1\n"
        "2025-03-04,10:00:00,UTC,Coffee,Latte,-1,Large,,,-$4.50,-$4.50,T3,P3,Till,Refund,Main St,C1,Jo Lin,ea,-1\n",
        events=[
            ("C1", "Latte", "2025-03-03 08:12", False),
            ("guest 1", "Bun", "2025-03-03 09:01", False),
            ("guest 1", "Latte", "2025-03-03 09:01", False),
            ("C1", "Latte", "2025-03-04 10:00", True),
        ],
    ),
    "Amazon fulfilled shipments": ExportLayout(
        "shipments.txt",
        (
            "amazon-order-id,merchant-order-id,shipment-id,shipment-item-id,amazon-order-item-id,purchase-date,"
            "payments-date,shipment-date,buyer-email,buyer-name,sku,product-name,quantity-shipped,item-price\n"
            "111-1,,S1,SI1,501,2025-03-03T09:00:00+00:00,2025-03-04T01:00:00+00:00,2025-03-04T01:00:00+00:00,"
            "a1@example.com,Ann,TOTE,Tote bag,1,30.00\n"
            "111-1,,S1,SI2,502,2025-03-03T09:00:00+00:00,2025-03-04T01:00:00+00:00,2025-03-04T01:00:00+00:00,"
            "a1@example.com,Ann,CAP,Cap,2,18.00\n"
            "111-2,,S2,SI3,503,2025-03-05T12:00:00+00:00,2025-03-06T01:00:00+00:00,2025-03-06T01:00:00+00:00,"
            "b2@example.com,Ann,TOTE,Tote bag,1,30.00\n"
        ).replace(",", "\t"),
        events=[
            ("a1@example.com", "TOTE", "2025-03-03 09:00", False),
            ("a1@example.com", "CAP", "2025-03-03 09:00", False),
            ("b2@example.com", "TOTE", "2025-03-05 12:00", False),
        ],
    ),
    "Magento products": ExportLayout(
        "catalog_product.csv",
        "sku,store_view_code,attribute_set_code,product_type,categories,product_websites,name,visibility,price,"
        "additional_attributes\n"
        'B1,,Bag,simple,"Default Category/Gear,Default Category/Gear/Bags",base,Duffle,"Catalog, Search",34,'
        '"color=Red,activity=Gym|Travel"\n'
        "B1,fr,Bag,simple,,,Sac de sport,,,\n"
        'W1,,Gear,simple,Default Category/Gear/Watches,base,Watch,"Catalog, Search",54,"color=Blue,activity=Gym"\n'
        "T1,,Top,simple,Default Category/Men/Tops,base,Tee,Not Visible Individually,20,color=Red\n",
        titles={"B1": "Duffle", "W1": "Watch", "T1": "Tee"},
        items_by_attribute={"Gear": {"B1", "W1"}, "Bags": {"B1"}, "Red": {"B1", "T1"}, "Gym": {"B1", "W1"}},
    ),
    "TMDB movies": ExportLayout(
        "movies_metadata.csv",
        "adult,belongs_to_collection,budget,genres,id,imdb_id,original_title,overview,production_companies,"
        "release_date,title\n"
        "False,\"{'id': 10, 'name': 'Robot Collection', 'poster_path': None}\",300,"
        "\"[{'id': 16, 'name': 'Animation'}, {'id': 35, 'name': 'Comedy'}]\",862,tt01,Robot,"
        '"A robot, lost, walks home.",'
        "\"[{'name': 'Lamp Films', 'id': 3}]\",1995-10-30,Robot\n"
        "False,,0,\"[{'id': 35, 'name': 'Comedy'}]\",863,tt02,Le Chat,A cat sleeps.,[],1996-01-02,The Cat\n"
        'False,,0,[],864,tt03,Rain,It rains.,"[{\'name\': ""Kid\'s Films"", \'id\': 4}]",1997-05-06,Rain\n',
        titles={"862": "Robot", "863": "The Cat", "864": "Rain"},
        items_by_attribute={"Comedy": {"862", "863"}, "Animation": {"862"}},
    ),
}


def read_layout(layout, directory, **options):
    """Load `layout`, and return it with the observed results in place of the expected ones."""
    path = directory / layout.file_name
    path.write_text(layout.content)
    if layout.titles:
        [table] = read_ingest_sources(None, path, None, None, SourceOptions(), directory)["items"]
        return replace(
            layout,
            titles=dict(table.properties.select("id", "title").rows()),
            items_by_attribute={
                value: set(table.attributes.filter(value=value)["id"]) for value in layout.items_by_attribute
            },
        )
    [table] = read_ingest_sources(path, None, None, None, SourceOptions(**options), directory)["events"]
    events = table.rows.collect()
    guests = [user for user in events["user"].unique(maintain_order=True) if user.startswith(" guest:")]
    user = pl.col("user").replace({guest: f"guest {number}" for number, guest in enumerate(guests, 1)})
    time = pl.col("time").cast(pl.Datetime("ms")).dt.to_string("%F %R")
    return replace(layout, events=events.select(user, "item", time, "passed").rows())
