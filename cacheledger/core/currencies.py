"""ISO 4217 currencies and their minor units. Amounts stay exact, and are rounded only for display."""

from decimal import ROUND_HALF_UP, Context, Decimal

from cacheledger.core.errors import BadInput

EXACT = Context(prec=80, rounding=ROUND_HALF_UP)
"""A decimal context with enough precision that no sum of tokens times prices is ever rounded."""

_CODES_BY_PLACES = {
    0: "BIF CLP DJF GNF ISK JPY KMF KRW PYG RWF UGX VND VUV XAF XOF XPF",
    2: """AED AFN ALL AMD ANG AOA ARS AUD AWG AZN BAM BBD BDT BGN BMD BND BOB BRL BSD BTN BWP BYN BZD CAD CDF
    CHF CNY COP CRC CUP CVE CZK DKK DOP DZD EGP ERN ETB EUR FJD FKP GBP GEL GHS GIP GMD GTQ GYD HKD HNL HTG
    HUF IDR ILS INR IRR JMD KES KGS KHR KPW KYD KZT LAK LBP LKR LRD LSL MAD MDL MGA MKD MMK MNT MOP MRU MUR
    MVR MWK MXN MYR MZN NAD NGN NIO NOK NPR NZD PAB PEN PGK PHP PKR PLN QAR RON RSD RUB SAR SBD SCR SDG SEK
    SGD SHP SLE SOS SRD SSP STN SVC SYP SZL THB TJS TMT TOP TRY TTD TWD TZS UAH USD UYU UZS VES WST XCD XCG
    YER ZAR ZMW ZWG""",
    3: "BHD IQD JOD KWD LYD OMR TND",
}
DECIMAL_PLACES = {code: places for places, codes in _CODES_BY_PLACES.items() for code in codes.split()}


def parse_currency(text: str) -> str:
    if (code := text.strip().upper()) not in DECIMAL_PLACES:
        raise BadInput(f"{text!r} is not a currency; use a code such as USD, EUR or AED")
    return code


def round_money(amount: Decimal, code: str) -> Decimal:
    """Rounds to the currency's minor unit. Halves round away from zero."""
    return amount.quantize(Decimal(1).scaleb(-DECIMAL_PLACES[code]), context=EXACT)


def format_exact(amount: Decimal, code: str) -> str:
    """Formats every digit of the amount, with at least the currency's decimal places and no exponent."""
    short = round_money(amount, code)
    return f"{short if short == amount else amount.normalize(EXACT):f}"
