# Made-up invoices and receipts, written and labelled by a model (model-labelled).
# An item is [description, quantity, amount]. The amount is the line's total, and the quantity is
# null where the line prints none. Taxes, subtotals and payments are not items.
# The first, third, fifth... documents are for development, and the others are the test set.
- text: |
    Northgate Office Supply
    Invoice 10482    Date: 12 Feb 2026

    Description          Qty   Unit price   Amount
    Copy paper A4          5         4.20    21.00
    Stapler                2         8.50    17.00
    Whiteboard markers    12         1.25    15.00

    Subtotal 53.00
    VAT 20% 10.60
    Total GBP 63.60
  items: [[Copy paper A4, 5, 21], [Stapler, 2, 17], [Whiteboard markers, 12, 15]]
- text: |
    HARBOUR TOOLS LTD
    Tax invoice HT-7731, issued 03/02/2026

    Item                 Quantity   Price    Total
    Claw hammer              3      14.00    42.00
    Wood screws 4x40        10       3.10    31.00
    Safety goggles           4       6.75    27.00

    Net 100.00
    Tax 15.00
    Amount due 115.00
  items: [[Claw hammer, 3, 42], [Wood screws 4x40, 10, 31], [Safety goggles, 4, 27]]
- text: |
    CORNER CAFE
    14 Mill Lane
    02/18/26 08:41

    2 Cappuccino      7.60
    1 Almond croissant 3.45
    1 Orange juice    4.00

    TOTAL            15.05
    VISA ****4417    15.05
  items: [[Cappuccino, 2, 7.6], [Almond croissant, 1, 3.45], [Orange juice, 1, 4]]
- text: |
    LUIGI'S TRATTORIA
    Table 9   Guests 3
    3 Margherita       $36.00
    1 Caesar salad     $11.50
    2 Tiramisu         $17.00
    Subtotal           $64.50
    Sales tax           $5.32
    Total              $69.82
    Thank you!
  items: [[Margherita, 3, 36], [Caesar salad, 1, 11.5], [Tiramisu, 2, 17]]
- text: |
    # Invoice 2026-014
    Bill to: Fernhill Studio

    | Service | Hours | Rate | Amount |
    |---|---|---|---|
    | Logo design | 6 | $90.00 | $540.00 |
    | Brand guidelines | 14 | $90.00 | $1,260.00 |

    **Total due: $1,800.00**
  items: [[Logo design, 6, 540], [Brand guidelines, 14, 1260]]
- text: |
    Invoice no. 5519 for Oakridge Dental

    | # | Description | Qty | Unit cost | Line total |
    |---|---|---|---|---|
    | 1 | Nitrile gloves | 20 | 7.50 | 150.00 |
    | 2 | Face masks | 15 | 4.00 | 60.00 |
    | 3 | Hand sanitiser | 8 | 5.25 | 42.00 |
    | | Total | | | 252.00 |
  items: [[Nitrile gloves, 20, 150], [Face masks, 15, 60], [Hand sanitiser, 8, 42]]
- text: |
    FRESHWAY MARKET
    Store 221  Lane 4
    WHOLE MILK        3.49 F
    SOURDOUGH BREAD   4.99 F
    DISH SOAP         2.79 T
    SUBTOTAL         11.27
    TAX               0.22
    TOTAL            11.49
    CASH             20.00
    CHANGE            8.51
  items: [[WHOLE MILK, null, 3.49], [SOURDOUGH BREAD, null, 4.99], [DISH SOAP, null, 2.79]]
- text: |
    GREENLEAF PHARMACY
    Tel 555-0142
    Vitamin C tablets     £6.49
    Plasters              £2.10
    Cough syrup           £5.75
    Balance due          £14.34
    Contactless          £14.34
    21/01/2026 17:05
  items: [[Vitamin C tablets, null, 6.49], [Plasters, null, 2.1], [Cough syrup, null, 5.75]]
- text: |
    Thanks for your order #88213!

    - Trail running shoes x 1 - $89.00
    - Merino socks x 3 - $42.00
    - Water bottle x 2 - $25.98

    Order total: $156.98
    Paid by card on March 1, 2026.
  items: [[Trail running shoes, 1, 89], [Merino socks, 3, 42], [Water bottle, 2, 25.98]]
- text: |
    Your Bookbarn order has shipped.

    2 x Garden Birds Handbook: €31.80
    1 x Pocket Atlas: €12.50
    4 x Linen bookmark: €10.00

    You paid €54.30. Delivery takes 3 days.
  items: [[Garden Birds Handbook, 2, 31.8], [Pocket Atlas, 1, 12.5], [Linen bookmark, 4, 10]]
- text: |
    Rechnung Nr. 2026-118 vom 05.02.2026

    Pos  Bezeichnung        Menge  Einzelpreis  Gesamt
    1    Bürostuhl          2      189,00 €     378,00 €
    2    Schreibtischlampe  3      34,50 €      103,50 €

    Nettobetrag 481,50 €
    MwSt. 19% 91,49 €
    Gesamtbetrag 572,99 €
  items: [[Bürostuhl, 2, 378], [Schreibtischlampe, 3, 103.5]]
- text: |
    Facture F-0932 du 9 janvier 2026

    Désignation          Qté   Prix unitaire   Montant
    Cartouche d'encre    4     22,50 €         90,00 €
    Clavier sans fil     2     39,90 €         79,80 €

    Total HT 169,80 €
    TVA 20 % 33,96 €
    Total TTC 203,76 €
  items: [[Cartouche d'encre, 4, 90], [Clavier sans fil, 2, 79.8]]
- text: |
    sku,description,quantity,unit_price,amount
    BK-201,Brake pads,2,35.00,70.00
    OF-017,Oil filter,1,12.40,12.40
    WB-550,Wiper blade,2,9.80,19.60
  items: [[Brake pads, 2, 70], [Oil filter, 1, 12.4], [Wiper blade, 2, 19.6]]
- text: "Packing list and invoice 4410\nCode\tProduct\tUnits\tEach\tExtended\nT-88\tCeramic tile\t40\t2.15\t86.00\nG-12\tGrey grout\t3\t11.00\t33.00\nS-05\tTile spacers\t2\t4.45\t8.90\nInvoice total\t\t\t\t127.90\n"
  items: [[Ceramic tile, 40, 86], [Grey grout, 3, 33], [Tile spacers, 2, 8.9]]
- text: |
    BUILDRIGHT HARDWARE
    Masking tape
      3 @ 2.99          8.97
    Paint roller
      2 @ 6.50         13.00
    Drop cloth
      1 @ 11.25        11.25
    TOTAL              33.22
  items: [[Masking tape, 3, 8.97], [Paint roller, 2, 13], [Drop cloth, 1, 11.25]]
- text: |
    PETS & CO  Receipt 00917
    Dry dog food
    2 x 18.99           37.98
    Chew toy
    3 x 4.50            13.50
    Items sold: 5
    Total due           51.48
    Debit card          51.48
  items: [[Dry dog food, 2, 37.98], [Chew toy, 3, 13.5]]
- text: |
    Cloudmere Inc. Invoice CM-30021
    Period: Feb 1 - Feb 28, 2026
    Description Qty Unit price Amount
    Team plan seats 12 $15.00 $180.00
    Extra storage 2 $10.00 $20.00
    Loyalty credit 1 -$25.00 -$25.00
    Subtotal $175.00
    Amount due $175.00 USD
  items: [[Team plan seats, 12, 180], [Extra storage, 2, 20], [Loyalty credit, 1, -25]]
- text: |
    Ashby Legal LLP Statement of fees
    Matter 2207 Date 30 January 2026
    Work done Hours Rate Fee
    Contract review 3.5 240.00 840.00
    Client meeting 1.5 240.00 360.00
    Drafting of lease 6 210.00 1,260.00
    Total fees 2,460.00
    Payable within 14 days
  items: [[Contract review, 3.5, 840], [Client meeting, 1.5, 360], [Drafting of lease, 6, 1260]]
- text: |
    Seaview Hotel - Guest folio, room 412
    Date     Charge            Qty   Amount
    03 Feb   Deluxe room       2     380.00
    03 Feb   Breakfast         4      72.00
    04 Feb   Parking           1      25.00
    04 Feb   Payment - Visa         -477.00
    Balance 0.00
  items: [[Deluxe room, 2, 380], [Breakfast, 4, 72], [Parking, 1, 25]]
- text: |
    Riverside Veterinary Clinic
    Patient: Milo    Account 3382
    Date        Treatment          Qty   Charge
    2026-01-14  Consultation       1     $55.00
    2026-01-14  Rabies vaccine     1     $28.00
    2026-01-20  Flea tablets       3     $46.50
    Total charges                        $129.50
  items: [[Consultation, 1, 55], [Rabies vaccine, 1, 28], [Flea tablets, 3, 46.5]]
- text: |
    Order summary

    Item: Desk organiser
    Quantity: 2
    Line total: $31.00

    Item: Cable clips
    Quantity: 6
    Line total: $9.00

    Grand total: $40.00
  items: [[Desk organiser, 2, 31], [Cable clips, 6, 9]]
- text: |
    Purchase confirmation 71-204

    Yoga mat
    Qty: 1
    $34.00

    Resistance band
    Qty: 4
    $27.80

    Total charged: $61.80
  items: [[Yoga mat, 1, 34], [Resistance band, 4, 27.8]]
- text: |
    Hi Sam, here is the bill for Saturday: 3 lemon cakes for $54, 24 cupcakes for $60 and 2 fruit platters for $70. That makes $184, due on Friday.
  items: [[lemon cakes, 3, 54], [cupcakes, 24, 60], [fruit platters, 2, 70]]
- text: |
    Dear Ms Okafor, we supplied 6 fence panels at a cost of £210 and 7 concrete posts at a cost of £133. Please transfer £343 by 20 March.
  items: [[fence panels, 6, 210], [concrete posts, 7, 133]]
- text: |
    Sharma Electricals  GSTIN 27AAAPS1234C1Z5
    Sl  Particulars       HSN    Qty     Rate     Amount
    1   Ceiling fan       8414   4 pcs   2,150    8,600
    2   LED tube light    9405   10 pcs  320      3,200
    CGST 9%                                       1,062
    SGST 9%                                       1,062
    Grand Total                                   ₹13,924
  items: [[Ceiling fan, 4, 8600], [LED tube light, 10, 3200]]
- text: |
    Valley Produce Wholesale   Docket 6650
    QTY     DESCRIPTION        PRICE     AMOUNT
    12 kg   Tomatoes           2.40      28.80
    5 kg    Red onions         1.30       6.50
    20 kg   Potatoes           0.95      19.00
                               TOTAL     54.30
  items: [[Tomatoes, 12, 28.8], [Red onions, 5, 6.5], [Potatoes, 20, 19]]
- text: |
    {"invoice": "A-551", "lines": [{"name": "USB hub", "qty": 3, "total": 59.97}, {"name": "HDMI cable", "qty": 5, "total": 37.5}], "total": 97.47}
  items: [[USB hub, 3, 59.97], [HDMI cable, 5, 37.5]]
- text: |
    <h1>Receipt 3307</h1>
    <table><tr><th>Item</th><th>Qty</th><th>Amount</th></tr>
    <tr><td>Adult ticket</td><td>2</td><td>$48.00</td></tr>
    <tr><td>Audio guide</td><td>3</td><td>$15.00</td></tr>
    <tr><td>Total</td><td></td><td>$63.00</td></tr></table>
  items: [[Adult ticket, 2, 48], [Audio guide, 3, 15]]
- text: |
    Mike's Plumbing - job 1187
    Call-out fee .................. $75.00
    Replace kitchen tap ........... $140.00
    Pipe sealant .................. $8.50
    TOTAL ......................... $223.50
    PAID IN FULL
  items: [[Call-out fee, null, 75], [Replace kitchen tap, null, 140], [Pipe sealant, null, 8.5]]
- text: |
    Factura 0045 - Papelería Sol
    Cant.  Concepto            Precio   Importe
    10     Cuaderno rayado     2,30     23,00
    5      Bolígrafo azul      0,80     4,00
    2      Grapadora           7,25     14,50
    Base imponible 41,50
    IVA 21% 8,72
    Total 50,22 €
  items: [[Cuaderno rayado, 10, 23], [Bolígrafo azul, 5, 4], [Grapadora, 2, 14.5]]
