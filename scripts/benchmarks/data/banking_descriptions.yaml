# A description of each of BANKING77's intents, written by a language model.
card_arrival: my new card has not arrived yet, and I want to track it
card_linking: link or reactivate a card that I have or found in the app
exchange_rate: what exchange rates you use and how they are set
card_payment_wrong_exchange_rate: the exchange rate on a purchase with my card was wrong
extra_charge_on_statement: there is an extra one pound or dollar charge on my statement
pending_cash_withdrawal: my cash withdrawal from an ATM is still pending
fiat_currency_support: which currencies I can hold and exchange
card_delivery_estimate: how long it takes for a card to be delivered
automatic_top_up: set up auto top-up when my balance is low
card_not_working: my physical card is broken or does not work anywhere
exchange_via_app: how to exchange one currency for another in the app
lost_or_stolen_card: I lost my card or it was stolen
age_limit: how old someone must be to open an account, such as my child
pin_blocked: I entered the wrong PIN too many times and need it unblocked
contactless_not_working: contactless payments do not work with my card
top_up_by_bank_transfer_charge: is there a fee for adding money by bank transfer, SEPA or SWIFT
pending_top_up: my top-up is still pending and has not gone through
cancel_transfer: cancel or reverse a transfer that I made by mistake
top_up_limits: the most that I can top up
wrong_amount_of_cash_received: the ATM gave me less cash than I asked for
card_payment_fee_charged: I was charged a fee for paying with my card
transfer_not_received_by_recipient: I sent money and the recipient has not received it
supported_cards_and_currencies: which cards and currencies I can use to add money
getting_virtual_card: how or where to get a virtual card
card_acceptance: where my card is accepted, in shops and abroad
top_up_reverted: my top-up was reverted or cancelled, and the money disappeared
balance_not_updated_after_cheque_or_cash_deposit: I deposited cash or a cheque and my balance has not changed
card_payment_not_recognised: there is a card payment that I did not make
edit_personal_details: change my name, address or other details
why_verify_identity: why I have to verify my identity, and whether I can use the account before
unable_to_verify_identity: the app fails to verify my identity
get_physical_card: where to find the PIN of my new card
visa_or_mastercard: whether I can choose a Visa or a Mastercard
topping_up_by_card: topping up with a card, and where that money has gone
disposable_card_limits: how many disposable virtual cards I can have or use
compromised_card: someone else may be using my card details, so freeze it
atm_support: which ATMs accept my card and where to find one
direct_debit_payment_not_recognised: there is a direct debit that I did not set up
passcode_forgotten: I forgot my passcode for the app and need to reset it
declined_cash_withdrawal: the ATM declined my withdrawal and gave no cash
pending_card_payment: a payment with my card is still pending
lost_or_stolen_phone: my phone with the app was lost or stolen
request_refund: I want a refund for something that I bought
declined_transfer: my transfer was declined
Refund_not_showing_up: I asked a seller for a refund and it has not appeared
declined_card_payment: my card was declined when I tried to pay
pending_transfer: my transfer is still shown as pending
terminate_account: close or delete my account
card_swallowed: the ATM kept my card and did not give it back
transaction_charged_twice: I was charged twice for the same transaction
verify_source_of_funds: check where my funds came from
transfer_timing: how long a transfer takes to arrive in my account
reverted_card_payment?: my card payment was reverted or cancelled, and the money came back
change_pin: how and where to change my PIN
beneficiary_not_allowed: I cannot transfer to a beneficiary because it is not allowed
transfer_fee_charged: I was charged a fee on a transfer, so less money arrived
receiving_money: how to receive money from a friend, or my salary
failed_transfer: my transfer failed and did not go through
transfer_into_account: how to transfer money into my account from my bank
verify_top_up: where to find the verification code for a top-up card
getting_spare_card: get a second or extra card for my account
top_up_by_cash_or_cheque: can I top up with cash or a cheque
order_physical_card: order a real plastic card, and what it costs
virtual_card_not_working: my virtual or disposable card does not work
wrong_exchange_rate_for_cash_withdrawal: the exchange rate was wrong when I withdrew cash abroad
get_disposable_virtual_card: what a disposable virtual card is and how to get one
top_up_failed: my top-up failed or was declined
balance_not_updated_after_bank_transfer: I made a bank transfer to my account and my balance has not changed
cash_withdrawal_not_recognised: there is a cash withdrawal that I did not make
exchange_charge: is there a fee for exchanging currencies
top_up_by_card_charge: is there a fee for topping up with a card
activate_my_card: how to activate my new card
cash_withdrawal_charge: I was charged a fee for withdrawing cash
card_about_to_expire: my card expires soon and I need a new one
apple_pay_or_google_pay: topping up with Apple Pay or Google Pay
verify_my_identity: what I need and what the steps are to verify my identity
country_support: which countries you operate in, and whether I can get a card where I live
