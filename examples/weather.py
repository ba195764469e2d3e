"""Two read-only tools over a small table of SAMPLE DATA. None of it is live.

callsheet run examples/weather.py "What is the weather in Beijing?" --model local
"""

from callsheet import ToolError, tool

# Each row is a city and its sky in English, then in Chinese, then degrees Celsius.
SAMPLE_WEATHER = [
    ("Beijing", "sunny", "北京", "晴", 22),
    ("Shanghai", "cloudy", "上海", "多云", 25),
    ("Guangzhou", "thunderstorms", "广州", "雷阵雨", 30),
    ("Shenzhen", "light rain", "深圳", "小雨", 29),
    ("Hangzhou", "overcast", "杭州", "阴", 24),
    ("Tokyo", "light rain", "东京", "小雨", 18),
    ("London", "foggy", "伦敦", "雾", 12),
    ("Paris", "cloudy", "巴黎", "多云", 16),
    ("New York", "windy", "纽约", "大风", 14),
    ("San Francisco", "foggy", "旧金山", "雾", 17),
]
SAMPLE_RATES = {"USD": 1.0, "CNY": 7.2, "EUR": 0.9, "GBP": 0.8, "JPY": 150.0}  # for one US dollar


@tool(read_only=True)
def get_current_weather(location: str) -> str:
    """Get the current weather in a city.

    Args:
        location: The city's name, in the user's language.
    """
    # A small model answers in the language of the result, and garbles what it has to translate.
    for city, sky, chinese_city, chinese_sky, degrees in SAMPLE_WEATHER:
        if chinese_city in location:
            return f"{chinese_city}现在的天气：{chinese_sky}，气温 {degrees}°C。（示例数据）"
        if city.casefold() in location.casefold():
            return f"{city}: {sky}, {degrees}°C (sample data)"
    cities = ", ".join(row[0] for row in SAMPLE_WEATHER)
    raise ToolError(f"The sample data has no {location}. It has: {cities}.")


@tool(read_only=True)
def convert_currency(amount: float, from_: str, to: str) -> str:
    """Convert an amount of money from one currency to another.

    Args:
        amount: How much to convert.
        from_: The ISO code of the currency to convert from, such as USD.
        to: The ISO code of the currency to convert to, such as CNY.
    """
    source, target = from_.upper(), to.upper()
    for code in (source, target):
        if code not in SAMPLE_RATES:
            raise ToolError(f"The sample data has no {code}. It has: {', '.join(SAMPLE_RATES)}.")
    converted = amount / SAMPLE_RATES[source] * SAMPLE_RATES[target]
    return f"{amount:.2f} {source} = {converted:.2f} {target} (sample rate)"
