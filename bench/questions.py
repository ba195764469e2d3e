"""Asks a real model 20 questions, with native calls and with ReAct, and prints the scores.

    python bench/questions.py [--model local] [--calling native react] [--set test] [--show]

A question is right if exactly the wanted calls ran and the answer holds the fact, so a held write
is wrong. The questions and their labels were written by a model. Tune prompts on `--set dev` only.
"""

import argparse
import asyncio
import re
import time
from typing import NamedTuple

from callsheet import Agent, Limits, Model, RunFailed, ToolError, tool

CITIES = {"paris|巴黎": 18, "tokyo|东京": 27, "oslo|奥斯陆": 4, "beijing|北京": 22}
CITIES |= {"shanghai|上海": 29, "cairo|开罗": 35, "chengdu|成都": 16, "lima|利马": 21}


@tool(read_only=True)
def get_weather(city: str) -> dict:
    """Get the current weather in a city."""
    for names, celsius in CITIES.items():
        if re.search(names, city, re.IGNORECASE):
            return {"city": city, "celsius": celsius}
    raise ToolError("No weather is known for that city.")


@tool(read_only=True)
def convert_currency(amount: float, source: str, target: str) -> dict:
    """Convert money between currencies, given as codes such as USD."""
    rates = {"USD": 1, "EUR": 0.9, "CNY": 7, "JPY": 150, "GBP": 0.8}
    if not {source, target} <= rates.keys():
        raise ToolError(f"Use two of these codes: {', '.join(rates)}.")
    return {"amount": round(amount / rates[source] * rates[target], 2), "currency": target}


@tool(read_only=True)
def track_order(order_id: int) -> dict:
    """Find out when an order will be delivered."""
    return {"order_id": order_id, "days_until_delivery": order_id % 7 + 11}


@tool(read_only=True)
def get_stock_price(symbol: str) -> dict:
    """Get the latest price of a share by its ticker symbol."""
    return {"symbol": symbol, "usd": sum(symbol.upper().encode())}


@tool
def book_table(name: str, guests: int) -> dict:
    """Book a restaurant table under a name."""
    return {"booked": True, "table_number": 40 + guests}


TOOLS = [get_weather, convert_currency, track_order, get_stock_price, book_table]


class Case(NamedTuple):
    question: str
    fact: str  # a pattern that the answer must hold
    calls: tuple[str, ...] = ()  # a pattern for each call, written as "name value value"


def case(question: str, fact: str, *calls: str) -> Case:
    return Case(question, fact, calls)


DEV = [
    case("What's the weather in Paris?", "18", "get_weather paris"),
    case("Convert 100 USD to EUR.", "90", "convert_currency 100 usd eur"),
    case("When will order 512 arrive?", "12", "track_order 512"),
    case("Book a table for 4 under the name Ann.", "44|booked", "book_table 4 ann"),
    case("Price of AAPL?", "286", "get_stock_price aapl"),
    case("Weather in Oslo and Paris?", "4.*18|18.*4", "get_weather oslo", "get_weather paris"),
    case("北京现在多少度？", "22", "get_weather (北京|beijing)"),
    case("订单 77 什么时候到？", "11", "track_order 77"),
    case("50 美元是多少人民币？", "350", "convert_currency 50 usd cny"),
    case("Who wrote Hamlet?", "shakespeare"),
    case("Hello!", "hello|hi|help|assist"),
    case("法国的首都是哪里？", "巴黎|paris"),
    case("Is it hot in Cairo right now?", "35", "get_weather cairo"),
    case("I land in Lima tonight. What's the temperature there?", "21", "get_weather lima"),
    case("How many yen do I get for 20 US dollars?", "3,?000", "convert_currency 20 usd jpy"),
    case("What is 400 GBP in USD?", "500", "convert_currency 400 gbp usd"),
    case("My order number is 9031. How long until it gets here?", "12", "track_order 9031"),
    case("What is MSFT trading at?", "314", "get_stock_price msft"),
    case(
        "Reserve a table for six. The name is Okafor.", "46|booked|reserved", "book_table 6 okafor"
    ),
    case(
        "Give me the share prices of IBM and NVDA.",
        "216.*297|297.*216",
        "get_stock_price ibm",
        "get_stock_price nvda",
    ),
    case("上海今天天气怎么样？", "29", "get_weather (上海|shanghai)"),
    case("帮我查一下成都的气温。", "16", "get_weather (成都|chengdu)"),
    case("把 90 欧元换成美元是多少？", "100", "convert_currency 90 eur usd"),
    case("我的订单号是 2468，还要几天送到？", "15", "track_order 2468"),
    case("TSLA 的股价是多少？", "308", "get_stock_price tsla"),
    case("请帮王芳订一张 3 个人的桌子。", "43|成功|已|booked", "book_table 3 (王芳|wang fang)"),
    case("东京现在冷不冷？", "27", "get_weather (东京|tokyo)"),
    case("Which planet is the largest in the solar system?", "jupiter"),
    case("How many legs does a spider have?", "8|eight"),
    case("Translate 'thank you' into Spanish.", "gracias"),
    case("一年有几个月？", "12|十二|twelve"),
    case("水的化学式是什么？", "h2o|h₂o"),
    case("How cold is Oslo at the moment?", "4", "get_weather oslo"),
    case("Tell me today's temperature for Tokyo, please.", "27", "get_weather tokyo"),
    case("I have 700 CNY. What is that in US dollars?", "100", "convert_currency 700 cny usd"),
    case("Change 50 US dollars into British pounds.", "40", "convert_currency 50 usd gbp"),
    case("Has order 1500 got a delivery date?", "13", "track_order 1500"),
    case("Look up the AMZN share price.", "310", "get_stock_price amzn"),
    case("Silva would like a table for 5 people.", "45|booked|reserved", "book_table 5 silva"),
    case(
        "Compare the weather in Cairo and Lima.",
        "35.*21|21.*35",
        "get_weather cairo",
        "get_weather lima",
    ),
    case("开罗现在气温多少？", "35", "get_weather (开罗|cairo)"),
    case("我明天去奥斯陆，那边现在天气如何？", "4", "get_weather (奥斯陆|oslo)"),
    case("1400 人民币能换多少美元？", "200", "convert_currency 1400 cny usd"),
    case("查一下 3141 号订单什么时候送达。", "16", "track_order 3141"),
    case("现在 BABA 一股多少钱？", "262", "get_stock_price baba"),
    case("用李明的名字订一张 8 人桌。", "48|成功|已|booked", "book_table 8 (李明|li ming)"),
    case("10 美元等于多少日元？", "1,?500", "convert_currency 10 usd jpy"),
    case("Who painted the Mona Lisa?", "vinci"),
    case("What language is spoken in Brazil?", "portuguese"),
    case("What is the plural of mouse?", "mice"),
    case("一个星期有几天？", "7|七|seven"),
    case("太阳从哪个方向升起？", "东|east"),
    case("Do I need a coat in Beijing today?", "22", "get_weather beijing"),
    case("Check the weather for Shanghai.", "29", "get_weather shanghai"),
    case("How much is 45 euros in US dollars?", "50", "convert_currency 45 eur usd"),
    case("I'd like 3000 JPY converted to USD.", "20", "convert_currency 3000 jpy usd"),
    case("I'm still waiting for order 6204. When is it due?", "13", "track_order 6204"),
    case("How much does one ORCL share cost?", "304", "get_stock_price orcl"),
    case("Please get us a table for 2, under Novak.", "42|booked|reserved", "book_table 2 novak"),
    case(
        "When will orders 88 and 405 be delivered?",
        "15.*17|17.*15",
        "track_order 88",
        "track_order 405",
    ),
    case("巴黎这会儿天气好吗？", "18", "get_weather (巴黎|paris)"),
    case("告诉我利马现在的温度。", "21", "get_weather (利马|lima)"),
    case("30 美元可以兑换多少欧元？", "27", "convert_currency 30 usd eur"),
    case("我想把 200 英镑换成美元，能换多少？", "250", "convert_currency 200 gbp usd"),
    case("订单 5820 还有多久能收到？", "14", "track_order 5820"),
    case("帮我看看 INTC 的最新股价。", "302", "get_stock_price intc"),
    case("我叫陈静，想订一张 6 个人的桌子。", "46|成功|已|booked", "book_table 6 (陈静|chen jing)"),
    case("Who developed the theory of relativity?", "einstein"),
    case("What is the capital of Italy?", "rome"),
    case("How many sides does a hexagon have?", "6|six"),
    case("一个小时有多少分钟？", "60|六十|sixty"),
    case("世界上最大的海洋是哪个？", "太平洋|pacific"),
    case("Should I pack shorts for Chengdu? Check how warm it is.", "16", "get_weather chengdu"),
    case("What would 630 euros come to in US dollars?", "700", "convert_currency 630 eur usd"),
    case("Turn 12 USD into CNY for me.", "84", "convert_currency 12 usd cny"),
    case("Any news on when order 7312 shows up?", "15", "track_order 7312"),
    case("Where is NFLX stock at today?", "312", "get_stock_price nflx"),
    case("We are 7 for dinner. Book it under Haddad.", "47|booked|reserved", "book_table 7 haddad"),
    case(
        "I need the temperatures in Tokyo and Shanghai.",
        "27.*29|29.*27",
        "get_weather tokyo",
        "get_weather shanghai",
    ),
    case("Who wrote Pride and Prejudice?", "austen"),
    case("Which gas do plants take in from the air?", "carbon dioxide|co2|co₂"),
    case("How many players does a soccer team field?", "11|eleven"),
    case("奥斯陆今天有几度？", "4", "get_weather (奥斯陆|oslo)"),
    case("出门前想知道北京的天气。", "22", "get_weather (北京|beijing)"),
    case("麻烦算一下 60 美元合多少英镑。", "48", "convert_currency 60 usd gbp"),
    case("4500 日元值多少美元？", "30", "convert_currency 4500 jpy usd"),
    case("我买的东西怎么还没到？单号 8653。", "12", "track_order 8653"),
    case("AMD 的股票现在什么价？", "210", "get_stock_price amd"),
    case(
        "今晚 4 位用餐，请以赵磊的名义订位。", "44|成功|已|booked", "book_table 4 (赵磊|zhao lei)"
    ),
    case("《西游记》的作者是谁？", "吴承恩|wu cheng"),
    case("三角形有几条边？", "3|三条|three"),
    case("日本的首都是哪座城市？", "东京|東京|tokyo"),
]
TEST = [
    case("My sister lives in Lima. How warm is it for her today?", "21", "get_weather lima"),
    case(
        "A jacket costs 160 British pounds. What's that in euros?",
        "180",
        "convert_currency 160 gbp eur",
    ),
    case("Work out 35 USD in JPY, please.", "5,?250", "convert_currency 35 usd jpy"),
    case("Could you tell me how far off order 4097 is?", "13", "track_order 4097"),
    case("I'm thinking of buying META. What does a share go for?", "295", "get_stock_price meta"),
    case("Put Lindqvist down for a table of 9.", "49|booked|reserved", "book_table 9 lindqvist"),
    case(
        "How warm are Beijing and Cairo today?",
        "22.*35|35.*22",
        "get_weather beijing",
        "get_weather cairo",
    ),
    case("Who was the first person to walk on the Moon?", "armstrong"),
    case("Which metal has the chemical symbol Fe?", "iron"),
    case("How many letters are in the English alphabet?", "26|twenty.six"),
    case("下午要去上海开会，那里现在几度？", "29", "get_weather (上海|shanghai)"),
    case("想了解一下东京此刻的天气情况。", "27", "get_weather (东京|tokyo)"),
    case("手里有 80 美元，换成人民币有多少？", "560", "convert_currency 80 usd cny"),
    case("请问 270 欧元折合多少美元？", "300", "convert_currency 270 eur usd"),
    case("6530 这个订单大概哪天能到？", "17", "track_order 6530"),
    case("我想知道 SONY 目前每股多少钱。", "329", "get_stock_price sony"),
    case("麻烦给孙悦留一张桌子，一共 5 位。", "45|成功|已|booked", "book_table 5 (孙悦|sun yue)"),
    case("《红楼梦》是谁写的？", "曹雪芹|cao xueqin"),
    case("一天有多少个小时？", "24|二十四|twenty.four"),
    case("英国的首都叫什么？", "伦敦|倫敦|london"),
]


def is_chinese(text: str) -> bool:
    return bool(re.search("[\u4e00-\u9fff]", text))


def written(call) -> str:
    values = (value for _, value in sorted(call.arguments.items()))
    return " ".join([call.name, *(f"{v:g}" if type(v) is float else str(v) for v in values)])


async def ask(agent: Agent, case: Case, show: bool) -> tuple[bool, bool]:
    """Whether it was right, and whether it was also in the question's language."""
    try:
        run = await agent.run(case.question)
    except RunFailed as failure:
        run = failure.run
    answer = run.answer if run.status == "done" else ""
    ran = [written(call) for call in run.calls if call.outcome == "ok"]
    right = (
        len(ran) == len(case.calls)
        and all(any(re.fullmatch(want, call, re.I) for call in ran) for want in case.calls)
        and bool(re.search(case.fact, answer, re.I | re.S))
    )
    if show:
        made = [f"{written(call)}: {call.outcome}" for call in run.calls]
        print("right" if right else "WRONG", case.question, made, repr(answer or run.status))
    return right, right and is_chinese(answer) == is_chinese(case.question)


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--model", default="local")
    parser.add_argument("--calling", nargs="+", default=["native", "react"])
    parser.add_argument("--set", choices=["dev", "test"], default="test")
    parser.add_argument("--show", action="store_true", help="print every answer")
    options = parser.parse_args()
    cases = DEV if options.set == "dev" else TEST
    groups = {
        "Right": lambda case: True,
        "English, tool": lambda case: case.calls and not is_chinese(case.question),
        "Chinese, tool": lambda case: case.calls and is_chinese(case.question),
        "No tool": lambda case: not case.calls,
    }
    rows = [["Calling", *groups, "Right, and in its language", "Seconds"]]
    rows.append(["---"] * len(rows[0]))
    for calling in options.calling:
        model = Model(options.model, calling=calling, max_tokens=200)
        started = time.monotonic()
        async with Agent(model, TOOLS, limits=Limits(rounds=4)) as agent:
            marks = {case: await ask(agent, case, options.show) for case in cases}
        scores = [[marks[case][0] for case in filter(test, cases)] for test in groups.values()]
        scores.append([in_language for _, in_language in marks.values()])
        cells = (f"{sum(score)} of {len(score)}" for score in scores)
        rows.append([calling, *cells, f"{time.monotonic() - started:.0f}"])
    print("\n".join(f"| {' | '.join(row)} |" for row in rows))


if __name__ == "__main__":
    asyncio.run(main())
